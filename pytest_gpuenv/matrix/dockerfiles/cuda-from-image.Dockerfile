{# CUDA and cuDNN are those of an image, such as one of NVIDIA's. #}
{% extends "cell.Dockerfile" %}
{% block runtime %}
FROM {{ cell.image }}
{% endblock %}

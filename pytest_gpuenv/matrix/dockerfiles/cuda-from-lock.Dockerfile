{# CUDA and cuDNN are packages of the cell's lock, so it needs no image of NVIDIA's. #}
{% extends "cell.Dockerfile" %}
{% block runtime %}
FROM {{ base }}
{% endblock %}

/* A stand-in for the driver's CUDA library: enough for TensorFlow to list one card, which cannot
   compute. STAND_IN_GPUS, STAND_IN_CAPABILITY (as 75) and STAND_IN_CUDA (as 12040) describe it,
   STAND_IN_CUINIT is the error of its start, and STAND_IN_HANG makes that never return. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { NO_DEVICE = 100, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, COMPUTE_MODE = 20 };

static int setting(const char *name, int otherwise) {
  const char *value = getenv(name);
  return value ? atoi(value) : otherwise;
}

int cuInit(unsigned flags) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  while (setting("STAND_IN_HANG", 0)) sleep(1);
  if (!setting("STAND_IN_GPUS", 1) || (visible && visible[0] != '0')) return NO_DEVICE;
  return setting("STAND_IN_CUINIT", 0);
}

int cuDriverGetVersion(int *version) {
  *version = setting("STAND_IN_CUDA", 12040);
  return 0;
}

int cuDeviceGetCount(int *count) {
  *count = 1;
  return 0;
}

int cuDeviceGet(int *device, int index) {
  *device = index;
  return 0;
}

int cuDeviceGetName(char *text, int size, int device) {
  snprintf(text, size, "Stand-in GPU");
  return 0;
}

int cuDeviceGetPCIBusId(char *text, int size, int device) {
  snprintf(text, size, "0000:01:00.0");
  return 0;
}

int cuDeviceComputeCapability(int *major, int *minor, int device) {
  *major = setting("STAND_IN_CAPABILITY", 75) / 10;
  *minor = setting("STAND_IN_CAPABILITY", 75) % 10;
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int major, minor;
  cuDeviceComputeCapability(&major, &minor, device);
  *value = attribute == CAPABILITY_MAJOR ? major : attribute == CAPABILITY_MINOR ? minor : 32;
  if (attribute == COMPUTE_MODE) *value = 0;
  return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  *bytes = 15360ULL << 20;
  return 0;
}

int cuGetErrorName(int code, const char **text) {
  *text = code == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN";
  return 0;
}

int cuGetErrorString(int code, const char **text) { return cuGetErrorName(code, text); }

/* A stand-in for the driver's management library. NVIDIA's own Python binding talks to it.
   It reads the settings that cuda.c does, and these: STAND_IN_DRIVER is its version,
   STAND_IN_ERROR an NVML error code for the start,
   STAND_IN_FREE_MB the free memory, and STAND_IN_BUSY the utilisation. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static long setting(const char *name, long otherwise) {
  const char *value = getenv(name);
  return value ? atol(value) : otherwise;
}

int nvmlInitWithFlags(unsigned flags) {
  while (setting("STAND_IN_HANG", 0)) sleep(1);
  return setting("STAND_IN_ERROR", 0);
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

const char *nvmlErrorString(int code) { return "stand-in error"; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
  snprintf(text, size, "%s", getenv("STAND_IN_DRIVER") ? getenv("STAND_IN_DRIVER") : "550.54");
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = setting("STAND_IN_GPUS", 1);
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
  *handle = index + 1;
  return 0;
}

int nvmlDeviceGetName(long handle, char *text, unsigned size) {
  snprintf(text, size, "Stand-in GPU");
  return 0;
}

int nvmlDeviceGetUUID(long handle, char *text, unsigned size) {
  snprintf(text, size, "GPU-%ld000", handle);
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
  *major = setting("STAND_IN_CAPABILITY", 75) / 10;
  *minor = setting("STAND_IN_CAPABILITY", 75) % 10;
  return 0;
}

int nvmlDeviceGetMemoryInfo(long handle, unsigned long long *memory) {
  memory[0] = 15360ULL << 20;
  memory[1] = (unsigned long long)setting("STAND_IN_FREE_MB", 15000) << 20;
  memory[2] = memory[0] - memory[1];
  return 0;
}

int nvmlDeviceGetUtilizationRates(long handle, unsigned *rates) {
  rates[0] = rates[1] = setting("STAND_IN_BUSY", 0);
  return 0;
}

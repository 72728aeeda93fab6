// One computation, with its arguments in four forms.
struct Scale { float a; int n; };
struct alignas(64) CUtensorMap { char opaque[128]; };

__device__ void step(float a, const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}

extern "C" {
__global__ void saxpy(float a, const float* x, const float* y, float* out, int n) {
    step(a, x, y, out, n);
}

__global__ void with_struct(Scale scale, const float* x, const float* y, float* out, int n) {
    step(scale.a, x, y, out, min(n, scale.n));
}

__global__ void with_vector(float4 a, const float* x, const float* y, float* out, int n) {
    step(a.x + a.y + a.z + a.w, x, y, out, n);
}

__global__ void with_map(CUtensorMap unread, const float* x, const float* y, float* out, int n) {
    step(2, x, y, out, n);
}
}

/* Captures and graphs. A graph has no contents: the log shows what was launched in between. */
#include "standin.h"

int open_captures;

#define BEGIN_ON_OWN_STREAM(handle)                   \
    BEGIN(NEEDS_CONTEXT);                             \
    NOTE_HANDLE("stream", handle);                    \
    Object *stream = find_in_context(STREAM, handle); \
    REQUIRE(stream, STREAM_CAPTURE_UNSUPPORTED)

#define BEGIN_ON_GRAPH(handle)                      \
    BEGIN(NEEDS_CONTEXT);                           \
    NOTE_HANDLE("graph", handle);                   \
    Object *graph = find_in_context(GRAPH, handle); \
    REQUIRE(graph, INVALID_VALUE)

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    BEGIN_ON_OWN_STREAM(handle);
    REQUIRE(!stream->capturing, ILLEGAL_STATE);
    stream->capturing = true;
    open_captures++;
    RETURN(CUDA_SUCCESS);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    static _Thread_local CUstreamCaptureMode current;
    BEGIN(NEEDS_INIT);
    CUstreamCaptureMode previous = current;
    current = *mode;
    *mode = previous;
    RETURN(CUDA_SUCCESS);
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    BEGIN(NEEDS_CONTEXT);
    Object *stream = find_in_context(STREAM, handle);
    *status = stream && stream->capturing;
    RETURN(CUDA_SUCCESS);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    BEGIN_ON_OWN_STREAM(handle);
    REQUIRE(stream->capturing, ILLEGAL_STATE);
    stream->capturing = false;
    open_captures--;
    *graph = create_object(GRAPH, current_device())->handle;
    RETURN(CUDA_SUCCESS);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph handle,
                                     unsigned long long flags) {
    BEGIN_ON_GRAPH(handle);
    *instance = create_object(GRAPH, current_device())->handle;
    RETURN(CUDA_SUCCESS);
}

CUresult cuGraphUpload(CUgraphExec handle, CUstream stream) {
    BEGIN_ON_GRAPH(handle);
    RETURN(CUDA_SUCCESS);
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
    BEGIN_ON_GRAPH(handle);
    NOTE_HANDLE("stream", stream);
    REQUIRE(is_stream(stream), INVALID_HANDLE);
    RETURN(CUDA_SUCCESS);
}

CUresult cuGraphDestroy(CUgraph handle) {
    BEGIN_ON_GRAPH(handle);
    graph->alive = false;
    RETURN(CUDA_SUCCESS);
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
    BEGIN_ON_GRAPH(handle);
    graph->alive = false;
    RETURN(CUDA_SUCCESS);
}

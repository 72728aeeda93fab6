/* The baseline: the driver's own cost, with nothing around it. */
typedef int (*Launch)(const void *config, void *function, void **values, void **extra);
typedef int (*Record)(void *event, void *stream);

/* If there is an `event`, it is recorded behind each launch. */
int loop(Launch launch, const void *config, void *function, void **values, Record record,
         void *event, void *stream, int count) {
    int status = 0;
    while (count-- && !status) {
        status = launch(config, function, values, 0);
        if (event && !status) status = record(event, stream);
    }
    return status;
}

/* An executable has to define these. The harness's own take their place. */

void *gc_alloc(long ref_fields, long raw_bytes) { return 0; }
void gc_poll(void) {}

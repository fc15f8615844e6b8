/* References live in globals and in the thread's state, which an initialiser fills. */
#include "common.h"

typedef struct node GC *node;
struct node { node next; long value; };
extern struct { long step; node list; } thread;
node constants[2];
void GC *gc_alloc(long ref_fields, long raw_bytes);
void gc_poll(void);
long rt_thread_id(void);

void init_module(void) {
    for (long i = 0; i < 2; i++) {
        node constant = gc_alloc(1, 8);
        constant->value = i;
        constants[i] = constant;
    }
}

long entry(long n) {
    for (long i = rt_thread_id(); i <= n; i += thread.step) {
        held rest = (held)thread.list;
        node first = gc_alloc(1, 8);
        first->value = i * constants[1]->value + constants[0]->value;
        first->next = (node)rest;
        thread.list = first;
    }
    gc_poll();
    long sum = 0;
    for (node list = thread.list; list; list = list->next) sum += list->value;
    return sum;
}

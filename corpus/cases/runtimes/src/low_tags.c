/* A value is a fixnum (low bits 000), a pair (001) or the empty list (111). */
#include "common.h"

typedef char GC *value;
#define FIELD(pair, index) ((value GC *)((pair) - 1))[index]
static value volatile nil = (value)7;
value make_pair(value first);

long entry(long n) {
    value list = nil;
    for (long i = 1; i <= n; i++) {
        held rest = (held)list;
        list = make_pair((value)(i << 3));
        FIELD(list, 1) = (value)rest;
    }
    long sum = 0;
    for (; list != nil; list = FIELD(list, 1)) sum += (long)FIELD(list, 0) >> 3;
    return sum;
}

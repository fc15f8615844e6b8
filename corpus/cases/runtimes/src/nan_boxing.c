/* A value is a double, or an array's address in the payload of a NaN. */
#include "common.h"

typedef char GC *value;
#define ARRAY_TAG 0xfffc000000000000
#define ITEMS(array) ((value GC *)((array) - ARRAY_TAG))
value vm_new_array(long length);

long entry(long n) {
    value list = 0;
    for (long i = 1; i <= n; i++) {
        held rest = (held)list;
        list = vm_new_array(2);
        *(double GC *)ITEMS(list) = i;
        ITEMS(list)[1] = (value)rest;
    }
    double sum = 0;
    for (; list; list = ITEMS(list)[1]) sum += *(double GC *)ITEMS(list);
    return sum;
}

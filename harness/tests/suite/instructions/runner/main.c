// Runs one instruction for each request on standard input, and writes the outcome to standard output.
// It needs no C library. start.S calls these two functions.

#if defined __x86_64__
enum { READ = 0, WRITE = 1, SIGACTION = 13, SIGALTSTACK = 131, EXIT = 60 };
#elif defined __aarch64__
enum { READ = 63, WRITE = 64, SIGACTION = 134, SIGALTSTACK = 132, EXIT = 93 };
#else
enum { READ = 3, WRITE = 4, SIGACTION = 174, SIGALTSTACK = 186, EXIT = 1 };
#endif
enum { SLOT_BYTES = 32, CONTEXT_BYTES = 1536, PAGE_BYTES = 4096, STACK_BYTES = 65536 };
enum { SA_RESTORER = 0x4000000, SA_ONSTACK = 0x8000000, SA_NODEFER = 0x40000000 };

// The last word of the context.
extern long ending;
// The context is followed by the page of data.
extern char slot[], context[], stack[];
long system_call(long a, long b, long c, long d, long number);
void again(int signal);

static void transfer(long call, char *bytes, long count) {
    while (count > 0) {
        long done = system_call(call == WRITE, (long)bytes, count, 0, call);
        if (done <= 0) system_call(0, 0, 0, 0, EXIT);
        bytes += done;
        count -= done;
    }
}

void catch_signals(void) {
    static const long signal_stack[] = {(long)stack, 0, STACK_BYTES};
    static const long action[] = {(long)again, SA_RESTORER | SA_ONSTACK | SA_NODEFER, 0, 0, 0};
    system_call((long)signal_stack, 0, 0, 0, SIGALTSTACK);
    // From SIGILL to SIGSEGV.
    for (long signal = 4; signal <= 11; signal++) system_call(signal, (long)action, 0, 8, SIGACTION);
}

// Reports the last run, which `signal` ended if it is not 0, and prepares the next.
void exchange(int signal) {
    static char request[SLOT_BYTES];
    ending = signal;
    transfer(WRITE, context, CONTEXT_BYTES + PAGE_BYTES);
    transfer(READ, request, SLOT_BYTES);
    transfer(READ, context, CONTEXT_BYTES + PAGE_BYTES);
    // A store to code is slow, even of the same byte.
    for (int n = 0; n < SLOT_BYTES; n++)
        if (slot[n] != request[n]) slot[n] = request[n];
}

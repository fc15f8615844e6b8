/** A method for each way in which compiled code holds a reference across a safepoint. */
public class Roots {
    static class Cell {
        Cell next;
        int value;

        Cell(Cell next, int value) { this.next = next; this.value = value; }

        int afterCall(Cell other) { pause(); return value + other.value; }
    }

    /** Never initialised, so C1 leaves its use to be patched. */
    static class Late { static Cell first = new Cell(null, 1); }

    static int pauses;

    static void pause() { pauses++; }

    static Cell make(int value) { return new Cell(null, value); }

    static void refuse(int n) { if ((n & 3) == 0) throw new IllegalStateException(); }

    static int argument(Cell cell) { pause(); return cell.value; }

    static int result(int n) { Cell cell = make(n); pause(); return cell.value; }

    static int field(Cell cell) { Cell next = cell.next; pause(); return next.value; }

    static int polled(Cell cell) {
        int sum = 0;
        for (; cell != null; cell = cell.next) sum += cell.value;
        return sum;
    }

    static int onStack(int a, int b, int c, int d, int e, int f, int g, int h, Cell cell) { pause(); return cell.value; }

    static int element(int[] all, int i) { all[i]++; pause(); all[i]++; pause(); return all[i]; }

    static int patched(Cell cell, int n) { return n < 0 ? Late.first.value + cell.value : 0; }

    static int caught(Cell cell, int n) {
        try {
            refuse(n);
            return 0;
        } catch (IllegalStateException e) {
            int value = cell.value;
            pause();
            return value + cell.value;
        }
    }

    /** C2 keeps the class, which is no object, across the call. */
    static int reflects(Class<?> type) { int n = type.isArray() ? 1 : 0; pause(); return type.isInterface() ? 2 : n; }

    /** C1 compresses the null, and lists it while the field is resolved. */
    static void clears(int n) { if (n < 0) Late.first = null; }

    static int looping(Cell cell, int n) {
        int sum = 0;
        for (int i = 0; i < n; i++) { pause(); sum += cell.value; }
        return sum;
    }

    public static void main(String[] args) {
        Cell cell = new Cell(new Cell(null, 1), 2);
        long sum = looping(cell, 200_000);
        for (int i = 0; i < 20_000; i++) {
            sum += argument(cell) + result(i) + field(cell) + polled(cell) + cell.afterCall(cell) + caught(cell, i)
                + onStack(0, 0, 0, 0, 0, 0, 0, 0, cell) + element(new int[4], i & 3) + patched(cell, i);
            sum += reflects(i % 2 == 0 ? Cell.class : int[].class);
            clears(i);
        }
        System.out.println(sum);
    }
}

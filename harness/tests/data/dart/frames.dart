// A function for each shape of frame and each way into one.
class Cell {
  final Cell? next;
  final int weight;
  Cell(this.next, this.weight);
  @pragma('vm:never-inline')
  int heavier(int by) => link(this, by).weight + weight;
}

class Feather {
  int heavier(int by) => by;
}

@pragma('vm:never-inline')
Cell link(Cell? next, int weight) => Cell(next, weight);

// The cursor stays in a register across the loop's stack check.
@pragma('vm:never-inline')
int walk(Cell? cursor) {
  var sum = 0;
  for (; cursor != null; cursor = cursor.next) sum += cursor.weight;
  return sum;
}

// A slow path pushes the live registers to box the double.
@pragma('vm:never-inline')
int box(List<Object> into, Cell cell) {
  into[0] = cell.weight / 3;
  return cell.next!.weight;
}

@pragma('vm:never-inline')
int rescue(int n) {
  final kept = link(null, n);
  try {
    return int.parse('$n!');
  } on FormatException {
    return kept.weight;
  }
}

@pragma('vm:never-inline')
Future<int> pause(int n) async {
  final kept = link(null, n);
  await null;
  return kept.weight;
}

@pragma('vm:never-inline')
Iterable<int> weights(Cell cell) sync* {
  yield cell.weight;
  yield cell.next!.weight;
}

// So many cases make a jump table.
@pragma('vm:never-inline')
int choose(Cell cell, int n) => switch (link(null, n).weight) {
  0 => 3, 1 => 1, 2 => 4, 3 => 1, 4 => 5, 5 => 9, 6 => 2, 7 => 6, 8 => 5, 9 => 3, 10 => 5, 11 => 8,
  12 => 9, 13 => 7, 14 => 9, 15 => 3, 16 => 2, 17 => 3, 18 => 8, 19 => 4, 20 => 6, 21 => 2, 22 => 6,
  23 => link(null, 2).weight + cell.weight,
  _ => 0,
};

void main(List<String> args) async {
  final n = args.length, cell = link(link(null, n), n + 1);
  final dynamic either = n > 1 ? Feather() : cell;
  print([walk(cell), box([n], cell), rescue(n), await pause(n), weights(cell), choose(cell, n), either.heavier(n)]);
}

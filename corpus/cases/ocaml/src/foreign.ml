(* Calls C primitives of its own, and makes a block that is too large for the minor heap. *)
external pair : 'a -> 'b -> 'a * 'b = "foreign_pair"
external twice : int -> int = "foreign_twice" [@@noalloc]
external half : unit -> (float[@unboxed]) = "unused" "foreign_half" [@@noalloc]
external log : 'a -> unit = "foreign_log"

exception Never

let large x =
  [|
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
    x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x; x;
  |]

let scale n x = float_of_int n *. x

let entry n =
  let first, second = pair (ref n) (ref (twice n)) in
  let boxes = large (Sys.opaque_identity first) in
  log boxes;
  if n < 0 then raise Never;
  !(boxes.(268 + n)) + !second + int_of_float ((scale [@inlined never]) 28 (half ()))

(* Functions of type int -> int, one for each part of the language that reaches the runtime.
   They need nothing from the standard library, and their results fit 31 bits. *)

let rec fold f acc = function [] -> acc | x :: rest -> fold f (f acc x) rest
let rec map f = function [] -> [] | x :: rest -> let y = f x in y :: map f rest
let rec upto n = if n = 0 then [] else n :: upto (n - 1)
let sum = fold ( + ) 0
let opaque = Sys.opaque_identity

type shape = Dot | Circle of int | Box of { w : int; h : int } | Group of shape list

let rec area = function
  | Dot -> 1
  | Circle r -> 3 * r * r
  | Box { w; h } -> w * h
  | Group shapes -> sum (map area shapes)

let variants n = area (Group (map (fun i -> Group [ Dot; Circle i; Box { w = i; h = n } ]) (upto n)))

type cell = { mutable next : cell option; mutable items : int list }

let records n =
  let first = { next = None; items = [] } in
  let link last i =
    let cell = { next = Some first; items = upto i } in
    last.next <- Some cell;
    first.items <- i :: first.items;
    cell
  in
  let last = fold link first (upto n) in
  match last.next with
  | Some again when again == first -> sum first.items + sum last.items
  | _ -> -1

(* Built by the module's initialiser, and held by nothing but a global. *)
let table = map (fun i -> (i, upto i)) (upto 4)
let history = ref []

let globals n =
  for i = 1 to n do history := (i, i) :: !history done;
  sum (map (fun (i, list) -> i * sum list) table) + sum (map fst !history)

let partial n =
  let add4 = opaque (fun a b c d -> sum a + (2 * sum b) + (3 * sum c) + (4 * sum d)) in
  let one = opaque (add4 (upto n)) in
  let two = opaque (one [ n ]) in
  let staged = opaque (fun a -> let s = upto a in opaque (fun b c -> sum s + sum b + sum c)) in
  let paired = opaque (fun (a, b) -> sum a - sum b) in
  one [ 1 ] [ n; n ] [ 3 ] + two [ n ] (upto 3) + staged n [ n ] (upto n) + paired (upto n, [ n ])

(* More arguments than any ISA passes in registers. *)
let wide n =
  let f a b c d e f g h i j k l m o p q r s =
    fold (fun acc x -> ((acc * 3) + sum x) mod 10007) 0
      [ a; b; c; d; e; f; g; h; i; j; k; l; m; o; p; q; r; s ]
  in
  let f = opaque f and v i = opaque [ n + i ] in
  let rest = opaque (f (v 1)) in
  let staged = opaque (fun a -> let a = v a in opaque (f a)) in
  let call g = g (v 2) (v 3) (v 4) (v 5) (v 6) (v 7) (v 8) (v 9) (v 0) (v 1) (v 2) (v 3) (v 4) (v 5) (v 6) (v 7) (v 8) in
  f (v 1) (v 2) (v 3) (v 4) (v 5) (v 6) (v 7) (v 8) (v 9) (v 0) (v 1) (v 2) (v 3) (v 4) (v 5) (v 6) (v 7) (v 8)
  + call rest
  + staged 9 (v 2) (v 3) (v 4) (v 5) (v 6) (v 7) (v 8) (v 9) (v 0) (v 1) (v 2) (v 3) (v 4) (v 5) (v 6) (v 7) (v 8)

(* `odd` points into the middle of the block that it shares with `even`. *)
let infix n =
  let base = upto n in
  let rec even k = if k = 0 then base else k :: odd (k - 1)
  and odd k = if k = 0 then [ sum base ] else (2 * k) :: even (k - 1) in
  let only_odd = opaque [ odd; odd ] in
  sum (map (fun f -> sum (f n)) only_odd)

exception Found of int list

let exceptions n =
  let exception Local of int in
  let rec search k kept = if k = 0 then raise (Found kept) else 1 + search (k - 1) (k :: kept) in
  let outer = upto n in
  let found = try (try search n [] with Local k -> k) with Found list -> sum list + sum outer in
  let local = try raise (opaque (Local n)) with Local k -> k + sum outer in
  let bounds = try (opaque [| n; 2 |]).(n) with _ -> sum outer in
  let divided = try 100 / n with _ -> sum outer - 7 in
  found + local + bounds + divided

external make : int -> 'a -> 'a array = "caml_make_vect"
external append : 'a array -> 'a array -> 'a array = "caml_array_append"
external hash : int -> int -> int -> 'a -> int = "caml_hash" [@@noalloc]

let arrays n =
  let rows = make (n + 1) (upto 2) in
  for i = 1 to n do rows.(i) <- i :: rows.(i - 1) done;
  let both = append rows [| upto n |] in
  sum both.(n) + sum both.(n + 1) + Array.length both

let floats n =
  let values = make (n + 1) 0.5 in
  for i = 1 to n do values.(i) <- (values.(i - 1) *. 1.5) +. float_of_int i done;
  let boxed = map (fun i -> (values.(i), sqrt (float_of_int i))) (upto n) in
  int_of_float (fold (fun acc (a, b) -> acc +. a -. b +. (b ** 2.5)) 0. boxed)

let polymorphic n =
  let value k = (upto k, "text", [| float_of_int k; 1.5 |], Box { w = k; h = 2 }, Int64.of_int k) in
  let order = map (fun k -> (k + 1) * compare (value k) (value 3)) (upto n) in
  sum order + (if value n = value n then 100 else 0) + (hash 10 100 0 (value n) mod 1000)

let entry n =
  [ variants; records; globals; partial; wide; infix; exceptions; arrays; floats; polymorphic ]
  |> fold (fun acc f -> ((acc * 31) + f n) mod 100_003) 0

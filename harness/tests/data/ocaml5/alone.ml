(* What is new in OCaml 5's code, with no use of the standard library. *)
type 'a effect_ = ..
type _ effect_ += Ask : int effect_ | Tell : int -> unit effect_
type stack [@@immediate]
type last [@@immediate]
type continuation
exception Stop of int ref

external perform : 'a effect_ -> 'a = "%perform"
external reperform : 'a effect_ -> continuation -> last -> 'b = "%reperform"
external runstack : stack -> ('c -> 'a) -> 'c -> 'b = "%runstack"
external resume : stack -> ('c -> 'a) -> 'c -> last -> 'b = "%resume"
external take : continuation -> stack = "caml_continuation_use_noexc" [@@noalloc]
external last_of : continuation -> last = "%field1"
external alloc_stack : ('a -> 'b) -> (exn -> 'b) -> ('c effect_ -> continuation -> last -> 'b) -> stack
  = "caml_alloc_stack"

let continue k v = resume (take k) (fun x -> x) v (last_of k)
let[@inline never] rec build n = if n = 0 then [] else let rest = build (n - 1) in n :: rest
let[@inline never] rec sum = function [] -> 0 | x :: rest -> x + sum rest

(* A store through the barrier, which runs on C's stack, and an exception. *)
let[@inline never] store cell n = cell := build n; raise (Stop (ref (sum !cell)))
let stores n = let cell = ref [] in try store cell n with Stop total -> !total + sum !cell

(* More arguments than registers, called directly and one at a time. *)
let[@inline never] many a b c d e f g h i j k l m n o p q r =
  sum (build !a) + !b + !c + !d + !e + !f + !g + !h + !i + !j + !k + !l + !m + !n + !o + !p + 10 * !q + 100 * !r
let[@inline never] unknown f x = f x x x x x x x x x x x x x x x x
let wide n = let x = ref n in unknown (Sys.opaque_identity many) x (ref 2) (ref 3)

(* The inner handler passes Ask on, so a continuation has two fibers, and a try block in one. *)
let[@inline never] body n =
  let kept = build n in
  try perform (Tell (perform Ask)); raise (Stop (ref (perform Ask))) with Stop r -> !r + sum kept
let inner n =
  let on_effect (type a) (e : a effect_) k last =
    match e with Tell v -> let cell = ref v in let r = continue k () in r + !cell | _ -> reperform e k last in
  runstack (alloc_stack (fun x -> raise (Stop (ref x))) (fun e -> raise e) on_effect) body n
let effects n =
  let on_effect _ k _ = let extra = build 3 in let r = continue k (sum extra) in r + sum extra in
  runstack (alloc_stack (fun x -> x) (function Stop r -> 1000 + !r | _ -> 0) on_effect) inner n

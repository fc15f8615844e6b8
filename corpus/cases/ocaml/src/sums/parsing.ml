(* Likewise for a generated parser. It keeps no positions and has stacks of a fixed size. *)
type parser_env = {
  states : int array;
  values : Obj.t array;
  starts : int array;
  ends : int array;
  capacity : int;
  bottom : int;
  mutable token : int;
  mutable token_value : Obj.t;
  token_start : int;
  token_end : int;
  mutable rule_top : int;
  mutable rule_length : int;
  mutable rule : int;
  mutable top : int;
  mutable state : int;
  mutable quiet : int;
}

type parse_tables = {
  actions : (parser_env -> Obj.t) array;
  transl_const : int array;
  transl_block : int array;
  lhs : string;
  len : string;
  defred : string;
  dgoto : string;
  sindex : string;
  rindex : string;
  gindex : string;
  tablesize : int;
  table : string;
  check : string;
  error_function : string -> unit;
  names_const : string;
  names_block : string;
}

exception YYexit of Obj.t
exception Parse_error

external engine : parse_tables -> parser_env -> int -> Obj.t -> int = "caml_parse_engine"

let parse_error (_ : string) = ()
let peek_val env depth = Obj.obj env.values.(env.rule_top - depth)

let yyparse tables start lexer input =
  let capacity = 32 and nothing = Obj.repr 0 in
  let zeros () = Array.make capacity 0 in
  let env =
    { states = zeros (); values = Array.make capacity nothing; starts = zeros (); ends = zeros ();
      capacity; bottom = 1; token = start; token_value = nothing; token_start = 0; token_end = 0;
      rule_top = 0; rule_length = 0; rule = 0; top = 0; state = 0; quiet = 0 }
  in
  (* The engine asks for a token with 0 and for an action with 4, and is answered with 1 and 4. *)
  let rec serve answer value =
    match engine tables env answer value with
    | 0 -> serve 1 (Obj.repr (lexer input))
    | 4 -> serve 4 (tables.actions.(env.rule) env)
    | _ -> raise Parse_error
  in
  try serve 0 nothing with YYexit result -> Obj.obj result

(* As much of Lexing as a generated lexer needs, so that the case needs no library.
   The runtime's engine fixes the order of the fields. *)
type lexbuf = {
  refill_buff : lexbuf -> unit;
  lex_buffer : string;
  length : int;
  skipped : int;
  mutable lex_start_pos : int;
  mutable lex_curr_pos : int;
  mutable last_match : int;
  mutable last_action : int;
  mutable is_at_end : bool;
}

type lex_tables = {
  lex_base : string;
  lex_backtrk : string;
  lex_default : string;
  lex_trans : string;
  lex_check : string;
  lex_base_code : string;
  lex_backtrk_code : string;
  lex_default_code : string;
  lex_trans_code : string;
  lex_check_code : string;
  lex_code : string;
}

external engine : lex_tables -> int -> lexbuf -> int = "caml_lex_engine"

let of_text text =
  { refill_buff = (fun input -> input.is_at_end <- true);
    lex_buffer = text; length = String.length text; skipped = 0;
    lex_start_pos = 0; lex_curr_pos = 0; last_match = 0; last_action = 0; is_at_end = false }

let sub_lexeme_char input at = input.lex_buffer.[at]

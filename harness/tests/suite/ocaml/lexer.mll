{ open Parser }

rule token = parse
  | [' ' '\n'] { token lexbuf }
  | ['0'-'9']+ as digits { NUMBER (int_of_string digits) }
  | '<' { pair lexbuf }
  | '+' { PLUS }
  | '*' { TIMES }
  | '(' { OPEN }
  | ')' { CLOSE }
  | ';' { SEMICOLON }
  | eof { EOF }

(* The parts have no fixed place in the token, so this rule takes the engine that notes positions. *)
and pair = parse
  | (['0'-'9']+ as high) ':'+ (['0'-'9']+ as low) ('!'+ as marks)? '>'
    { NUMBER (100 * int_of_string high + int_of_string low + Option.fold ~none:0 ~some:String.length marks) }

/* Values are boxed, so that they move while they are on the parser's stack. */
%token <int ref> DIGIT
%token PLUS TIMES OPEN CLOSE END
%left PLUS
%left TIMES
%start whole
%type <int ref> whole
%%
whole: sum END { $1 }
sum: DIGIT { $1 } | OPEN sum CLOSE { $2 } | sum PLUS sum { ref (!$1 + !$3) } | sum TIMES sum { ref (!$1 * !$3) }

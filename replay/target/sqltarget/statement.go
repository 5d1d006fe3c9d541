package sqltarget

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/text"
)

const maxSQLBytes = 1 << 20

// statement is one of the statements that run for each record.
type statement struct {
	// text has a placeholder for each parameter.
	text       string
	verb       string
	parameters []*expression.Program
	// binary marks the parameters that take bytes, where the dialect's check has had to find that out.
	binary []bool
}

// syntax is how a database's SQL sets text apart, in which braces and semicolons mean nothing.
type syntax struct {
	// numbered means that placeholders are $1, $2 and not ?.
	numbered bool
	// quotes has each opening quote, followed by its closing one.
	quotes string
	// backslash means that one escapes the next character of any string, and hash that # starts a comment.
	backslash, hash bool
	// postgres adds E'...', $tag$...$tag$ and comments that nest.
	postgres bool
}

var (
	// verbs leaves out whatever could end the transaction, or outlast it on the connection.
	verbs     = []string{"INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "SELECT", "WITH", "CALL"}
	word      = regexp.MustCompile(`^[\pL_][\pL\pN_$]*`)
	dollarTag = regexp.MustCompile(`^\$([\pL_][\pL\pN_]*)?\$`)
	// quotedExpression would reach the database as it stands, and an UPDATE would then match nothing, for every record.
	quotedExpression = regexp.MustCompile(`\{\s*(key|raw|value|headers|topic|partition|offset|timestamp|idempotency_key)(\s*|[.\[?][^{},]*)\}`)
)

// parse splits SQL into statements, and turns each {expression} into a placeholder.
func (x syntax) parse(source string) (statements []*statement, err error) {
	if len(source) > maxSQLBytes {
		return nil, fmt.Errorf("it is longer than the limit of %s: put the work in a function of the database", text.Bytes(maxSQLBytes))
	}
	s, written := &statement{}, []byte(nil)
	for rest := text.TrimBOM(source) + "\n;"; rest != ""; {
		piece, isComment, err := x.next(rest)
		switch {
		case err != nil:
			return nil, err
		case piece == "{":
			var p *expression.Program
			if p, rest, err = expression.CutBraces(rest); err != nil {
				return nil, err
			}
			s.parameters = append(s.parameters, p)
			written = append(written, x.placeholder(len(s.parameters))...)
			if s.verb == "" {
				return nil, errors.New("an {expression} stands for a value, and cannot begin a statement")
			}
			continue
		case piece == ";":
			s.text = strings.TrimSpace(string(written))
			if s.verb != "" {
				statements = append(statements, s)
			}
			s, written = &statement{}, nil
		case isComment:
			written = append(written, ' ')
		case piece == "$" || piece == "?" && !x.numbered:
			return nil, fmt.Errorf("in the place of the placeholder %s, write an expression such as {value.orderId}", piece)
		case quotedExpression.MatchString(piece):
			return nil, fmt.Errorf("%s is inside quotes, where it would stay as it is: leave the quotes out, since it is sent as a parameter. To mean that very text, write '{' || '...}'",
				text.Clip(text.Safe(quotedExpression.FindString(piece)), 80))
		case s.verb == "" && strings.Trim(piece, "( \t\r\n") != "":
			s.verb = strings.ToUpper(piece)
			if !slices.Contains(verbs, s.verb) {
				return nil, fmt.Errorf("a statement begins with %s, and must begin with one of %s. A record's statements are always in one transaction",
					text.Clip(text.Safe(piece), 40), strings.Join(verbs, ", "))
			}
			fallthrough
		default:
			written = append(written, piece...)
		}
		rest = rest[len(piece):]
	}
	if len(statements) == 0 {
		return nil, errors.New("give the statement to run for each record, such as 'INSERT INTO orders VALUES ({key}, {value.amount})'")
	}
	return statements, nil
}

func (x syntax) placeholder(n int) string {
	if x.numbered {
		return "$" + strconv.Itoa(n)
	}
	return "?"
}

// next returns the comment, quoted text, word or other byte with which s begins.
func (x syntax) next(s string) (piece string, isComment bool, err error) {
	var end int
	switch quote := strings.IndexByte(x.quotes, s[0]); {
	case strings.HasPrefix(s, "--"), x.hash && s[0] == '#':
		return s[:strings.IndexByte(s, '\n')], true, nil
	case strings.HasPrefix(s, "/*"):
		end, isComment = x.endOfComment(s), true
	case quote >= 0 && quote%2 == 0:
		end = endOfQuote(s, 1, x.quotes[quote+1], x.backslash && s[0] != '`')
	case x.postgres && (strings.HasPrefix(s, "E'") || strings.HasPrefix(s, "e'")):
		end = endOfQuote(s, 2, '\'', true)
	case x.postgres && dollarTag.MatchString(s):
		tag := dollarTag.FindString(s)
		end = strings.Index(s[len(tag):], tag)
		if end >= 0 {
			end += 2 * len(tag)
		}
	default:
		end = max(1, len(word.FindString(s)))
	}
	if end < 0 {
		return "", false, fmt.Errorf("the quote or comment that begins at %s is never closed", text.Clip(text.Safe(strings.TrimSuffix(s, "\n;")), 40))
	}
	return s[:end], isComment, nil
}

func (x syntax) endOfComment(s string) int {
	for i, depth := 2, 1; i+1 < len(s); i++ {
		switch pair := s[i : i+2]; {
		case pair == "*/" && depth == 1:
			return i + 2
		case pair == "*/":
			i, depth = i+1, depth-1
		case pair == "/*" && x.postgres:
			i, depth = i+1, depth+1
		}
	}
	return -1
}

func endOfQuote(s string, from int, quote byte, backslash bool) int {
	for i := from; i+1 < len(s); i++ {
		switch {
		case backslash && s[i] == '\\', s[i] == quote && s[i+1] == quote:
			i++
		case s[i] == quote:
			return i + 1
		}
	}
	return -1
}

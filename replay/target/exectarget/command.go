package exectarget

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"unicode"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// splitCommand splits at spaces, and minds quotes and backslashes as a shell
// does. It refuses the rest of a shell's syntax, which would not do what was meant.
func splitCommand(command string) (words []string, err error) {
	var word []rune
	var quote rune
	runes := []rune(command + " ")
	for i := 0; i < len(runes); i++ {
		switch r := runes[i]; {
		case r == '\\' && runtime.GOOS != "windows" && i+2 < len(runes) && (quote == 0 || quote == '"' && strings.ContainsRune(`"\$`, runes[i+1])):
			i++
			word = append(word, runes[i])
		case quote != 0 && r == quote:
			quote = 0
		case quote != 0:
			word = append(word, r)
		case r == '"' || r == '\'':
			quote, word = r, append([]rune{}, word...) // Even an empty pair of quotes is a word.
		case strings.ContainsRune("|&;<>$`", r):
			return nil, fmt.Errorf("the command has a %c, but no shell runs it: put that in quotes, or write exec:sh -c '...'", r)
		case !unicode.IsSpace(r):
			word = append(word, r)
		case word != nil:
			words, word = append(words, string(word)), nil
		}
	}
	switch {
	case quote != 0:
		return nil, fmt.Errorf("the command has a %c that is never closed", quote)
	case len(words) == 0 || words[0] == "":
		return nil, errors.New("name the program, as in 'exec:python3 handler.py'")
	case strings.Contains(words[0], "=") && !strings.ContainsAny(strings.Split(words[0], "=")[0], `/\`):
		return nil, errors.New("the command begins with NAME=VALUE, but no shell runs it: export the variable, and the program inherits it")
	}
	return words, nil
}

func (t *Target) cannotStart(err error) error {
	if e, ok := errors.AsType[*exec.Error](err); ok {
		err = e.Err
	}
	class, advice := spillway.Misconfigured, "Check its name; one in this folder is ./NAME"
	_, errFind := exec.LookPath(t.words[0])
	switch {
	case errors.Is(err, fs.ErrPermission):
		advice = "Make it executable with chmod +x, or name its interpreter first"
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ETXTBSY):
		class, advice = spillway.Unavailable, "If that lasts, lower --workers"
	case errFind == nil:
		advice = "Name its interpreter first, or check its #! line: that must begin the file (no byte order mark), and end in LF, not CRLF"
	}
	return class.Wrap(fmt.Errorf("cannot start %s: %s. %s", t.name, text.Safe(text.WithoutPath(err).Error()), advice))
}

package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// expandPath expands ~ and variables. If one of those has no value, it returns ""
// and puts the name in unset.
func expandPath(text, home string, unset *string) (path string, err error) {
	text = strings.TrimSpace(text)
	inHome := text == "~" || strings.HasPrefix(text, "~/")
	switch {
	case text == "" || strings.Contains(text, "\x00"):
		return "", fmt.Errorf("%q is not a path", text)
	case inHome && !filepath.IsAbs(home):
		return "", fmt.Errorf("%q starts with ~, but HOME is not set to an absolute path", text)
	case !inHome && text[0] == '~':
		return "", fmt.Errorf("%q is not expanded: ~ stands only for your own HOME", text)
	}
	isComplete, isMalformed := true, strings.Contains(text, "${}") || strings.Count(text, "${") > strings.Count(text, "}")
	path = os.Expand(text, func(name string) string {
		isMalformed = isMalformed || strings.ContainsFunc(name, environ.NotInName) || name[0] <= '9'
		value := os.Getenv(name)
		if name == "PWD" { // only shells keep it up to date
			value, _ = syscall.Getwd()
		}
		if value == "" {
			isComplete, *unset = false, name
		}
		return value
	})
	switch {
	case isMalformed:
		return "", fmt.Errorf("%q is not expanded: write a variable as $NAME or ${NAME}", text)
	case !isComplete:
		return "", nil
	case inHome:
		return filepath.Join(home, path[1:]), nil
	}
	return filepath.Clean(path), nil
}

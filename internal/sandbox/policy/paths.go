package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// expandPath expands ~, the anchors and variables. If one of those has no value, it returns only its name, as unset.
func expandPath(text string) (path, unset string, err error) {
	text = strings.TrimSpace(text)
	first, _, _ := strings.Cut(text, "/")
	var start string
	switch {
	case text == "" || strings.Contains(text, "\x00"):
		return "", "", fmt.Errorf("%q is not a path", text)
	case first == "~":
		start = os.Getenv("HOME")
		if !filepath.IsAbs(start) {
			return "", "", fmt.Errorf("%q starts with ~, but HOME is not set to an absolute path", text)
		}
	case text[0] == '~':
		return "", "", fmt.Errorf("%q is not expanded: ~ stands only for your own HOME", text)
	case first == RepoRoot:
		here, _ := syscall.Getwd()
		start = checkoutOf(here)
	case first != TerragruntDir:
		first = ""
	}
	path, unset, ok := expandVariables(text[len(first):])
	switch {
	case !ok:
		return "", "", fmt.Errorf("%q is not expanded: write a variable as $NAME or ${NAME}, and a dollar sign as $$. "+
			"A path may also start with %s/ or %s/", text, RepoRoot, TerragruntDir)
	case first == RepoRoot && start == "":
		return "", RepoRoot[1:], nil
	case unset != "":
		return "", unset, nil
	case first == TerragruntDir:
		return inUnit + filepath.Join(".", path), "", nil
	}
	return filepath.Join(start, path), "", nil
}

// expandVariables also returns the name of a variable that has no value, and whether text is well formed.
func expandVariables(text string) (expanded, missing string, ok bool) {
	bare := strings.ReplaceAll(text, "$$", "_")
	ok = !strings.Contains(bare, "${}") && !strings.Contains(bare, "${$}") &&
		strings.Count(bare, "${") <= strings.Count(bare, "}")
	expanded = os.Expand(text, func(name string) string {
		if name == "$" {
			return name
		}
		ok = ok && !strings.ContainsFunc(name, environ.NotInName) && name[0] > '9'
		value := os.Getenv(name)
		if name == "PWD" { // only shells keep it up to date
			value, _ = syscall.Getwd()
		}
		if value == "" {
			missing = name
		}
		return value
	})
	return expanded, missing, ok
}

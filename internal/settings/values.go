package settings

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/shlex"
	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/glob"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// Quote joins words so that they are split into the same again.
func Quote(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.ContainsAny(word, " \t\r\n'\"\\#") {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func setWrapper(s *Settings, value string) (_ string, err error) {
	if s.Wrapper, err = shlex.Split(value); err != nil {
		return "", fmt.Errorf("%q has an unfinished quote or escape", value)
	}
	if len(s.Wrapper) == 0 {
		return "", nil
	}
	// A name that isn't found stays as it is, for the caller to report.
	if path, err := exec.LookPath(s.Wrapper[0]); err == nil || errors.Is(err, exec.ErrDot) {
		s.Wrapper[0] = path
	} else if !strings.Contains(s.Wrapper[0], "/") {
		return Quote(s.Wrapper), nil
	}
	s.Wrapper[0], err = filepath.Abs(s.Wrapper[0])
	return Quote(s.Wrapper), err
}

func setHosts(s *Settings, value string) (string, error) {
	for _, name := range list(value) {
		s.Hosts = append(s.Hosts, strings.ToLower(filepath.Base(name)))
	}
	return strings.Join(s.Hosts, ","), nil
}

func setOffline(s *Settings, value string) (string, error) {
	for _, pattern := range list(value) {
		if err := glob.Check(pattern); err != nil {
			return "", err
		}
		if !slices.Contains(s.Offline, pattern) {
			s.Offline = append(s.Offline, pattern)
		}
	}
	return strings.Join(s.Offline, ","), nil
}

func setTransport(s *Settings, value string) (string, error) {
	switch s.Transport = launcher.Transport(word(value)); s.Transport {
	case launcher.Abstract, launcher.Path, launcher.Direct:
		return string(s.Transport), nil
	}
	return "", fmt.Errorf("%q is not abstract, path or direct", value)
}

func setDir(s *Settings, value string) (_ string, err error) {
	if s.Dir = strings.TrimRight(value, "\r\n"); s.Dir != "" {
		s.Dir, err = filepath.Abs(s.Dir)
	}
	return s.Dir, err
}

func setLog(s *Settings, value string) (string, error) {
	if s.Log = hclog.LevelFromString(value); s.Log == hclog.NoLevel {
		return "", fmt.Errorf("%q is not trace, debug, info, warn, error or off", value)
	}
	return word(value), nil
}

func toggle(field func(*Settings) *bool) func(*Settings, string) (string, error) {
	return func(s *Settings, value string) (string, error) {
		switch word(value) {
		case "1", "true", "yes", "on":
			*field(s) = true
		case "0", "false", "no", "off":
			*field(s) = false
		default:
			return "", fmt.Errorf("%q is not true or false", value)
		}
		return strconv.FormatBool(*field(s)), nil
	}
}

func word(value string) string { return strings.ToLower(strings.TrimSpace(value)) }

func list(value string) (items []string) {
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '\n' }) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

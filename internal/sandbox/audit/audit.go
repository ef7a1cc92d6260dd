// Package audit drafts a policy from what the plugins of a run have used.
package audit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

const heading = `# Drafted by shim run --audit. Review it, and keep it where no plugin can write.
version = 1
denials = "stop"
`

// Check finds, before the host starts, what would keep a draft from being written.
func Check(file string) error {
	_, err := open(file)
	if err := cmp.Or(err, unix.Access(filepath.Dir(file), unix.W_OK)); err != nil {
		return &finding.Finding{Cause: fmt.Sprintf("the audit can't be added to %s: %v", file, err), Remedy: "correct that file, or name another with --audit"}
	}
	return nil
}

// open returns the text to add to.
func open(file string) (string, error) {
	text, err := paths.ReadStart(file, policy.MaxSize+1)
	if errors.Is(err, os.ErrNotExist) || err == nil && len(bytes.TrimSpace(text)) == 0 {
		return heading, nil
	} else if err != nil {
		return "", err
	}
	if _, err := policy.Parse(file, text); err != nil {
		return "", err
	}
	if document(text).start(0, "plugin") >= 0 {
		return "", errors.New("each rule has to start with [[plugin]]")
	}
	return string(text), nil
}

// Write adds uses to the policy in file, and returns a line that says so. The file is given by an
// absolute path without links. Each use names its plugin by the path that was executed.
func Write(file string, uses []denial.Denial) (summary string, err error) {
	if resolved, _ := policy.Follow(file); resolved != file {
		return "", fmt.Errorf("%s has become a link", file)
	}
	dir, err := os.OpenFile(filepath.Dir(file), unix.O_DIRECTORY, 0) // a plugin may have left a named pipe there
	if err != nil {
		return "", err
	}
	defer func() { _ = dir.Close() }()
	// Other runs may be adding to the file too.
	locked := await.Background(func() { _ = unix.Flock(int(dir.Fd()), unix.LOCK_EX) })
	await.Within(time.Minute, locked)
	if !await.Closed(locked) {
		return "", fmt.Errorf("another process keeps %s locked", dir.Name())
	}
	text, err := open(file)
	if err != nil {
		return "", err
	}
	plugins := map[string][]denial.Denial{}
	for _, use := range uses {
		name := hosts.Identify(use.Plugin).Identity()
		plugins[name] = append(plugins[name], use)
	}
	names := slices.Sorted(maps.Keys(plugins))
	for _, name := range names {
		text, err = addTo(file, text, plugins[name])
		if err != nil {
			return "", err
		}
	}
	summary = fmt.Sprintf("the audit is in %s, for %s", file, finding.Printable(cmp.Or(strings.Join(names, ", "), "no plugin, as none started")))
	return summary, replace(file, text)
}

// replace leaves either the old file or the whole new one.
func replace(file, text string) error {
	mode := os.FileMode(0o644)
	if old, err := os.Stat(file); err == nil {
		mode = old.Mode()
	}
	f, err := os.CreateTemp(filepath.Dir(file), ".shim-audit")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }()
	_, err = f.WriteString(text)
	if err := errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), file)
}

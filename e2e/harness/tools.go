// Package harness gives the end-to-end tests real programs, scratch
// directories and a second user.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// stage holds the programs under test, where every user can run them.
var stage string

// Main is the TestMain of a package that uses the harness.
func Main(m *testing.M) {
	err := dropInheritedState()
	if err == nil {
		stage, err = os.MkdirTemp("/tmp", "stage")
	}
	if err == nil {
		err = os.Chmod(stage, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = os.RemoveAll(stage)
	removeAliases()
	os.Exit(status)
}

// removeAliases takes away the links to boxes that are gone, which shim itself
// keeps for a month. It spares what tests in another process may be using.
func removeAliases() {
	links, _ := filepath.Glob("/tmp/plugin-shim-*/*")
	for _, link := range links {
		target, _ := os.Readlink(link)
		rest, inBox := strings.CutPrefix(target, "/tmp/"+boxPrefix)
		number, _, _ := strings.Cut(rest, "/")
		if _, err := os.Stat("/tmp/" + boxPrefix + number); inBox && err != nil {
			_ = os.Remove(link)
		}
	}
	standIns, _ := filepath.Glob("/tmp/shim-4000?-tmp-*") // of the tests' own users
	for _, dir := range standIns {
		if info, err := os.Stat(dir); err == nil && time.Since(info.ModTime()) > commandLimit {
			_ = os.Remove(dir)
		}
	}
}

// Root is the top of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "../../..")
}

// CodeBlock returns the first block in a language after a heading of a document.
func CodeBlock(t testing.TB, document, heading, language string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(), document))
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(text), heading+"\n")
	_, block, found := strings.Cut(section, "```"+language+"\n")
	require.True(t, found, "%s has no %s under %s", document, language, heading)
	block, _, _ = strings.Cut(block, "```")
	return block
}

// Skip skips a test that this machine can't run. In CI it fails instead.
func Skip(t testing.TB, format string, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must not skip: "+format, why)
	}
	reason := fmt.Sprintf(format, why)
	logSkip(t, reason)
	t.Skip(reason)
}

// logSkip adds a line to the file from which scripts/test sums up what was skipped.
func logSkip(t testing.TB, reason string) {
	// Some test binaries are also confined plugins, and a variable whose name stands in those would be a denial.
	variable := strings.ToUpper("test_skip_log")
	log, err := os.OpenFile(os.Getenv(variable), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return // the test was not started by scripts/test
	}
	firstLine, _, _ := strings.Cut(reason, "\n")
	dir, _ := os.Getwd() // tests of different packages may share a name
	_, _ = fmt.Fprintf(log, "%s\t%s %s\n", firstLine, dir, t.Name())
	_ = log.Close()
}

// Need returns the path of a program on PATH, or skips.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Skip(t, "%s is not installed", program)
	}
	return path
}

// NeedRoot skips unless the tests run as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "%s", "needs root")
	}
}

var staged sync.Map // name → func() (string, error)

// once calls build once for each name, with the path that it has to create.
func once(name string, build func(path string) ([]byte, error)) (string, error) {
	f, _ := staged.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		path := filepath.Join(stage, name)
		if out, err := build(path); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", name, err, out)
		}
		return path, nil
	}))
	return f.(func() (string, error))()
}

// Build runs `go build ARGS` in a directory of the repository, once for each
// name, and returns the static program. Its file is called name.
func Build(t testing.TB, name, dir string, args ...string) string {
	t.Helper()
	if path := stagedElsewhere(t, request{Name: name, Dir: dir, Args: args}); path != "" {
		return path
	}
	path, err := once(name, func(path string) ([]byte, error) {
		cmd := exec.Command("go", append([]string{"build", "-ldflags=-s -w", "-buildvcs=false", "-o", path}, args...)...)
		cmd.Dir, cmd.Env = filepath.Join(Root(), dir), append(os.Environ(), "CGO_ENABLED=0")
		return cmd.CombinedOutput()
	})
	require.NoError(t, err)
	return path
}

// Shim returns the binary under test. With TEST_RELEASED set it is the last
// release's, which shows that a test of a fault can fail.
func Shim(t testing.TB) string {
	if os.Getenv("TEST_RELEASED") != "" {
		return Released(t)
	}
	return Build(t, "shim", "cmd/shim")
}

// Release is a release that this source must stay compatible with, by its name
// in scripts/released.
type Release string

// The releases.
const (
	FirstRelease  Release = "first"  // has no policies and no report
	SecondRelease Release = "second" // the first with policies
	LastRelease   Release = "last"
)

// Releases has the oldest and the newest.
var Releases = []Release{FirstRelease, LastRelease}

// Released returns the last release's binary.
func Released(t testing.TB) string { return LastRelease.Shim(t) }

// Shim returns the release's binary.
func (r Release) Shim(t testing.TB) string {
	return Build(t, string(r)+"-release/shim", r.Source(t), "./cmd/shim")
}

// Source returns the release's source, relative to Root, or skips. Its files must
// not be changed.
func (r Release) Source(t testing.TB) string {
	t.Helper()
	if prebuilt != "" {
		return "" // there is no source, and Build needs none
	}
	out, err := exec.Command(filepath.Join(Root(), "scripts/released"), string(r)).Output()
	if err != nil {
		Need(t, "git")
		Skip(t, "the "+string(r)+" release is not in git's history: %s", err.Error())
	}
	return ".cache/" + filepath.Base(strings.TrimSpace(string(out)))
}

// Tool returns the directory of a conda-forge package such as
// "terraform=1.3.9", or skips. Its files must not be changed.
func Tool(t testing.TB, spec string) string {
	t.Helper()
	if path := stagedElsewhere(t, request{Tool: spec}); path != "" {
		return path
	}
	path, err := once(strings.Replace(spec, "=", "-", 1), func(path string) ([]byte, error) {
		var stderr strings.Builder
		install := exec.Command(filepath.Join(Root(), "scripts/tool"), spec)
		install.Stderr = &stderr
		dir, err := install.Output()
		if err != nil {
			return []byte(stderr.String()), err
		}
		const linkOrCopy = `cp -al "$0" "$1" || { rm -rf "$1" && cp -a "$0" "$1"; }`
		return exec.Command("sh", "-c", linkOrCopy, strings.TrimSpace(string(dir)), path).CombinedOutput()
	})
	if err != nil {
		Need(t, "micromamba")
		Skip(t, "%s", err.Error())
	}
	return path
}

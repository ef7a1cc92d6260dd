package supervisor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

// With TRACED_SCRIPT, the test binary waits for its tracer and then becomes a shell.
func init() {
	if script := os.Getenv("TRACED_SCRIPT"); script != "" {
		runtime.LockOSThread()
		_, _ = os.Stdin.Read(make([]byte, 1))
		_, _ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), installTrace()
		panic(unix.Exec("/bin/sh", []string{"sh", "-c", script}, nil))
	}
}

// trace returns the uses of a script that lie in dir.
func trace(t *testing.T, dir, script string) (seen []string) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Dir, cmd.Env = dir, []string{"TRACED_SCRIPT=" + script}
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	tracer := fileTracer{plugin: &denial.Supervised{Auditor: "any"}}
	tracer.rootEnded = func() { seen = append(seen, "end") }
	tracer.record = func(_ int, call ...denial.Use) <-chan struct{} {
		for _, u := range call {
			if strings.HasPrefix(u.What, dir) {
				line := fmt.Sprintf("%s %s needs %q refused=%t", u.Kind, u.What, u.Needs, u.Refused)
				seen = append(seen, strings.ReplaceAll(line, dir, "."))
			}
		}
		return nil
	}
	require.Zero(t, tracer.seize(cmd.Process.Pid))
	require.NoError(t, stdin.Close())
	require.NoError(t, tracer.run())
	return slices.Compact(seen)
}

func TestTheTracerSeesWhatEachCallNeeds(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(dir+"/a.sh", []byte("true"), 0o600))
	long := strings.Repeat("./", 200)
	require.Equal(t, []string{
		`write ./d needs "./d" refused=false`,
		`write ./d/new needs "./d" refused=false`,
		`write ./d/new needs "./d/new" refused=false`,
		`write ./link needs "." refused=false`,
		`read ./d/new needs "./d/new" refused=false`,
		`read ./a.sh needs "./a.sh" refused=false`,
		"end",
	}, trace(t, dir, "/bin/mkdir d; true >d/new; true >>d/new; true <absent; /bin/ln -s d/new link; true <"+long+
		"link; /bin/sh a.sh"))
}

func TestTheTableHasThisArchitecturesNumbers(t *testing.T) {
	column := slices.Index([]string{"amd64", "386", "arm64", "arm"}, runtime.GOARCH)
	for _, number := range []uint32{
		unix.SYS_OPENAT, unix.SYS_OPENAT2, unix.SYS_EXECVE, unix.SYS_EXECVEAT, unix.SYS_TRUNCATE,
		unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2,
		unix.SYS_LINKAT, unix.SYS_SYMLINKAT, unix.SYS_BIND, unix.SYS_CONNECT,
	} {
		assert.True(t, slices.ContainsFunc(calls, func(c call) bool { return c.numbers[column] == number }), number)
	}
}

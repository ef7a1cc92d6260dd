package harness

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// The ids of the users that root's tests become. They need no account.
const (
	UserID     = 40001
	StrangerID = 40002
)

const boxPrefix = "box"

// commandLimit is how long a test's command may run.
const commandLimit = 3 * time.Minute

// Box is a scratch directory, and the user and environment of the commands
// that run in it.
type Box struct {
	T    testing.TB
	Root string // holds Dir and Tmp
	Dir  string // the working directory
	Tmp  string // TMPDIR
	UID  int
	Env  []string
}

// New makes a box for the current user, with a TMPDIR of tmpLen bytes.
func New(t testing.TB, tmpLen int) *Box { return NewAs(t, os.Geteuid(), tmpLen) }

// NewAs is New for another user.
func NewAs(t testing.TB, uid, tmpLen int) *Box {
	t.Helper()
	if uid != os.Geteuid() {
		NeedRoot(t)
	}
	root, err := os.MkdirTemp("/tmp", boxPrefix)
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	b := &Box{T: t, Root: root, UID: uid}
	require.NoError(t, os.Chmod(root, 0o755))
	b.own(root)
	b.Dir = b.Mkdir(root + "/work")
	b.Env = []string{
		"PATH=/usr/bin:/bin", "HOME=" + b.Mkdir(root+"/home"),
		"CHECKPOINT_DISABLE=1", "TF_CLI_CONFIG_FILE=/dev/null", // nothing calls home
	}
	b.SetTmp(tmpLen)
	return b
}

// SoleUser returns uid once no other test on this machine has it, and keeps it until
// the test ends. That is for what a user has only one of: limits, and names in /tmp.
func SoleUser(t testing.TB, uid int) int {
	t.Helper()
	NeedRoot(t)
	lock, err := os.OpenFile(fmt.Sprintf("/tmp/shim-tests-user-%d.lock", uid),
		os.O_RDONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lock.Close() })
	require.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	return uid
}

// Unprivileged is the id of a user other than root.
func Unprivileged() int {
	if uid := os.Geteuid(); uid != 0 {
		return uid
	}
	return UserID
}

// EachUser runs a parallel subtest as root and another as a non-root user.
func EachUser(t *testing.T, test func(t *testing.T, uid int)) {
	t.Run("root", func(t *testing.T) { t.Parallel(); NeedRoot(t); test(t, 0) })
	t.Run("user", func(t *testing.T) { t.Parallel(); test(t, Unprivileged()) })
}

// SetTmp gives later commands a TMPDIR of n bytes, at least 20.
func (b *Box) SetTmp(n int) {
	dir := b.Root + "/t"
	for len(dir) < n {
		if len(dir)%200 == 0 && len(dir) < n-1 {
			dir += "/"
		}
		dir += "t"
	}
	b.Tmp = b.Mkdir(dir)
	b.Setenv("TMPDIR=" + dir)
}

// Setenv sets KEY=VALUE entries for later commands.
func (b *Box) Setenv(entries ...string) { b.Env = environ.With(b.Env, entries...) }

// Path resolves a name against the working directory.
func (b *Box) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(b.Dir, name)
}

func (b *Box) own(path string) {
	if b.UID != os.Geteuid() {
		require.NoError(b.T, os.Lchown(path, b.UID, b.UID))
	}
}

// Mkdir makes a directory and its parents for the box's user.
func (b *Box) Mkdir(name string) string {
	path := b.Path(name)
	if _, err := os.Stat(path); err != nil {
		b.Mkdir(filepath.Dir(path))
		require.NoError(b.T, os.Mkdir(path, 0o755))
		b.own(path)
	}
	return path
}

// Write makes an executable file for the box's user, and returns its path.
func (b *Box) Write(name, content string) string {
	path := b.Path(name)
	b.Mkdir(filepath.Dir(path))
	// A child forked meanwhile would hold the file open, and make it busy.
	syscall.ForkLock.RLock()
	err := os.WriteFile(path, []byte(content), 0o755)
	syscall.ForkLock.RUnlock()
	require.NoError(b.T, err)
	b.own(path)
	return path
}

// Script writes a shell script.
func (b *Box) Script(name, body string) string { return b.Write(name, "#!/bin/sh\n"+body+"\n") }

// Read returns a file's content.
func (b *Box) Read(name string) string {
	b.T.Helper()
	content, err := os.ReadFile(b.Path(name))
	require.NoError(b.T, err)
	return string(content)
}

// Command prepares a command in the box. It is killed when the test ends, or
// after three minutes. A benchmark's may run for an hour.
func (b *Box) Command(argv ...string) *exec.Cmd {
	limit := commandLimit
	if _, isBenchmark := b.T.(*testing.B); isBenchmark {
		limit = time.Hour
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	b.T.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = b.Dir, slices.Clone(b.Env), &syscall.SysProcAttr{}
	cmd.WaitDelay = 20 * time.Second
	if b.UID != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(b.UID), Gid: uint32(b.UID)}
	}
	return cmd
}

// Result is how a command ended. Status is 128+n for a signal.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Text is all the output on one line, without the frames and the wrapping that
// hosts give their errors.
func (r Result) Text() string {
	return strings.Join(strings.Fields(strings.ReplaceAll(r.Stdout+" "+r.Stderr, "│", " ")), " ")
}

// Run runs a command to its end, and to the end of its output.
func (b *Box) Run(argv ...string) Result {
	b.T.Helper()
	var stdout, stderr strings.Builder
	cmd := b.Command(argv...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if failed := errors.As(err, new(*exec.ExitError)); !failed {
		require.NoError(b.T, err, "%q", argv)
	}
	return Result{stdout.String(), stderr.String(), finding.ExitStatus(cmd.ProcessState.Sys().(syscall.WaitStatus))}
}

// Must runs a command that has to succeed.
func (b *Box) Must(argv ...string) Result {
	b.T.Helper()
	r := b.Run(argv...)
	require.Zero(b.T, r.Status, "%q\n%s%s", argv, r.Stdout, r.Stderr)
	return r
}

// Shim prefixes a command with `shim run FLAGS --`.
func (b *Box) Shim(flags []string, argv ...string) []string {
	return slices.Concat([]string{Shim(b.T), "run"}, flags, []string{"--"}, argv)
}

// Tree lists all that is below dir, by relative paths.
func Tree(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if path != dir {
			paths = append(paths, strings.TrimPrefix(path, dir+"/"))
		}
		return nil
	})
	return paths
}

// RequireCleanTmp checks that TMPDIR is empty right now.
func (b *Box) RequireCleanTmp() {
	b.T.Helper()
	require.Empty(b.T, Tree(b.Tmp), "left in TMPDIR")
}

// Eventually waits for a condition that nothing announces.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !done() && !assert.Eventually(t, done, 30*time.Second, 5*time.Millisecond, what) {
		t.FailNow()
	}
}

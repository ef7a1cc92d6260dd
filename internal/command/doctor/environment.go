package doctor

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/netns"
	"github.com/plugin-shim/plugin-shim/relay"
)

func (e *examiner) environment() []Check {
	checks := []Check{
		e.checkTmpDir(),
		e.checkShortDir(),
		feature("ptrace", e.tryPtrace(), e.Isolating() || len(e.Wrapper) > 0 && !e.NoWrap,
			"shim run will only shorten TMPDIR"),
		feature("splice", relay.CheckSplice(), false, "the relay will copy"),
		feature("abstract sockets", tryAbstract(), false, "the relay will use a socket file"),
		e.checkNamespaces(),
	}
	if e.settingsErr != nil {
		checks = append(checks, problem("settings", Fail, e.settingsErr))
	} else {
		checks = append(checks, e.checkWrapperVariable())
	}
	if hosts.BreaksTLS(os.Environ()) {
		checks = append(checks, Check{
			Name: "GODEBUG", Status: Warn, Detail: "providers may refuse their host: " + explain.FIPSCause,
			Remedy: explain.FIPSRemedy,
		})
	}
	return checks
}

// checkNamespaces tries each use alone, since a system may allow only one.
func (e *examiner) checkNamespaces() Check {
	const name = "user namespaces"
	err := e.tryNamespaces(netns.Config{Tmpfs: true})
	if err != nil {
		return feature(name, err, e.Tmpfs, "--tmpfs can't be used")
	}
	return feature(name, e.tryNamespaces(netns.Config{Offline: true}), false, "offline plugins will have no loopback")
}

// feature grades an optional feature of the system. without says what happens if it is missing.
func feature(name string, err error, needed bool, without string) Check {
	switch {
	case err == nil:
		return Check{Name: name, Status: OK, Detail: "available"}
	case needed:
		return problem(name, Fail, fmt.Errorf("the settings need it, but %w", err))
	}
	return problem(name, Warn, fmt.Errorf("%s: %w", without, err))
}

func (e *examiner) checkTmpDir() Check {
	const name = "TMPDIR"
	dir := shortdir.FromEnv().Wanted()
	unfit := shortdir.Check(dir, shortdir.MaxLen)
	unfitWithoutPacker := shortdir.Check(dir, shortdir.MaxLenWithoutPacker)
	if tmpDirIsMissing() {
		unfit = errors.New(dir + " does not exist")
	} else if unfit != nil && unfitWithoutPacker == nil {
		unfit = fmt.Errorf("%w that Packer's plugins have", unfit)
	}
	switch through, _ := hostsOnPath(); {
	case executable.Inspect(dir).NoExec:
		return Check{
			Name: name, Status: Warn,
			Detail: dir + " is mounted noexec, so plugins and provisioners can't run what they put there",
			Remedy: "point TMPDIR at another file system",
		}
	case unfit != nil && len(through) == 0:
		return Check{
			Name: name, Status: Warn, Detail: "plugins may fail without shim: " + unfit.Error(),
			Remedy: "start the host with shim run, or set another TMPDIR",
		}
	case unfit != nil:
		return Check{
			Name: name, Status: OK,
			Detail: unfit.Error() + ", which " + through[0] + " cures, as it is first on PATH and goes through shim",
		}
	}
	return Check{
		Name: name, Status: OK,
		Detail: fmt.Sprintf("%s is %d bytes long, within the limit of %d", dir, len(dir), shortdir.MaxLen),
	}
}

func tmpDirIsMissing() bool {
	_, err := os.Lstat(shortdir.FromEnv().Wanted())
	return errors.Is(err, os.ErrNotExist)
}

func (e *examiner) checkShortDir() Check {
	const name = "short directory"
	if e.Tmpfs {
		return Check{Name: name, Status: OK, Detail: "a private tmpfs for each plugin"}
	}
	req := shortdir.FromEnv()
	req.Dir, req.Isolated = e.Dir, e.Isolating()
	found, err := shortdir.Find(req)
	if err != nil {
		return problem(name, Fail, err)
	}
	defer found.Close()
	detail := fmt.Sprintf("%s (%s)", found.Path, found.Choice)
	if found.Choice == shortdir.ProcAlias || found.Choice == shortdir.Elsewhere {
		detail += ", after " + strings.Join(found.Skipped, "; ")
	}
	if found.Choice == shortdir.Elsewhere && tmpDirIsMissing() {
		detail = "TMPDIR, once shim run has created it; otherwise " + found.Path
	}
	return Check{Name: name, Status: OK, Detail: detail}
}

func tryAbstract() error {
	address := sock.AbstractName()
	listener, err := sock.Listen(address, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(listener) }()
	return dial("unix", address)
}

func (e *examiner) tryNamespaces(cfg netns.Config) error {
	const closed = ^uintptr(0) // the Go runtime then opens /dev/null in its place
	var pid int
	forkExec := func(path string, argv []string, attr *syscall.ProcAttr) (_ int, err error) {
		pid, err = syscall.ForkExec(path, argv, attr)
		return pid, err
	}
	orders := sandbox.HelperOrders{Namespaces: &cfg, Path: e.Run.Self, Args: []string{"shim", "version"}}
	_, err := sandbox.StartHelper(forkExec, e.Run.Self, orders, syscall.ProcAttr{Files: []uintptr{closed, closed, closed}})
	if pid != 0 {
		_, _ = unix.Wait4(pid, nil, 0, nil)
	}
	return err
}

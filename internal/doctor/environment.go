package doctor

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/settings"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sock"
	"github.com/plugin-shim/plugin-shim/netns"
	"github.com/plugin-shim/plugin-shim/relay"
)

func (v Visit) environment() []Check {
	isolating := v.Settings.Isolating()
	return []Check{
		checkTmpDir(),
		v.checkShortDir(),
		feature("ptrace", v.TryPtrace(), isolating || v.Wrapper != nil && !v.Settings.NoWrap, "shim run will only shorten TMPDIR"),
		feature("splice", relay.CheckSplice(), false, "the relay will copy"),
		feature("abstract sockets", tryAbstract(), false, "the relay will use a socket file"),
		feature("user namespaces", v.tryNamespaces(), isolating, "--offline and --tmpfs can't be used"),
		v.checkSettings(),
	}
}

// feature grades something that shim can do without, unless the settings need it.
func feature(name string, err error, needed bool, without string) Check {
	switch {
	case err == nil:
		return Check{Name: name, Status: OK, Detail: "available"}
	case needed:
		return problem(name, Fail, fmt.Errorf("the settings need it, but %w", err))
	}
	return problem(name, Warn, fmt.Errorf("%s: %w", without, err))
}

func checkTmpDir() Check {
	dir := shortdir.TempDir(os.Environ())
	if err := shortdir.Check(dir); err != nil {
		return Check{
			Name: "TMPDIR", Status: Warn, Detail: "plugins may fail without shim: " + err.Error(),
			Remedy: "start the host with shim run, or set a shorter TMPDIR",
		}
	}
	return Check{Name: "TMPDIR", Status: OK, Detail: fmt.Sprintf("%s is %d bytes long, within the limit of %d", dir, len(dir), shortdir.MaxLen)}
}

func (v Visit) checkShortDir() Check {
	const name = "short directory"
	if v.Settings.Tmpfs {
		return Check{Name: name, Status: OK, Detail: "a private tmpfs for each plugin"}
	}
	found, err := shortdir.Find(shortdir.Request{Env: os.Environ(), Dir: v.Settings.Dir, Isolated: v.Settings.Isolating()})
	if err != nil {
		return problem(name, Fail, err)
	}
	defer found.Close()
	detail := fmt.Sprintf("%s (%s)", found.Path, found.Choice)
	if found.Choice == shortdir.ProcAlias || found.Choice == shortdir.Elsewhere {
		detail += ", after " + strings.Join(found.Skipped, "; ")
	}
	return Check{Name: name, Status: OK, Detail: detail}
}

func (v Visit) checkSettings() Check {
	const name, rule = "TF_PLUGIN_WRAPPER", "; it does nothing unless the host is started through shim run or a link to shim"
	switch {
	case v.SettingsErr != nil:
		return problem("settings", Fail, v.SettingsErr)
	case len(v.Settings.Wrapper) == 0:
		return Check{Name: name, Status: OK, Detail: "not set" + rule}
	}
	return Check{Name: name, Status: OK, Detail: settings.Quote(v.Settings.Wrapper) + rule}
}

func tryAbstract() error {
	address := sock.AbstractName()
	listener, err := sock.Listen(address, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(listener) }()
	client, err := sock.New(0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(client) }()
	return sock.Connect(client, address)
}

func (v Visit) tryNamespaces() error {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer func() { _ = null.Close() }()
	attr := &syscall.ProcAttr{Files: []uintptr{null.Fd(), null.Fd(), null.Fd()}}
	started, err := netns.Start(netns.Config{Offline: true, Tmpfs: true, Helper: v.Self}, v.Self, []string{"shim", "version"}, attr)
	if err == nil {
		_, _ = unix.Wait4(started.Pid, nil, 0, nil)
	}
	return err
}

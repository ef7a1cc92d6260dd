package wrap

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// goHost is the wrapper's end of the channel to a Go host.
type goHost struct {
	file   *os.File
	orders *bufio.Reader
}

// ForGoHost is `shim wrap --channel=FD FLAGS [-- PLUGIN ARGS]`, given the arguments after wrap. It reads none of shim's
// variables: the host has turned those that it honours into flags. Without a plugin it only checks its settings.
func ForGoHost(args []string, redirected bool) int {
	fd, err := strconv.Atoi(strings.TrimPrefix(args[0], launch.ChannelFlag))
	if err != nil || fd < 3 {
		return NotStarted(finding.Misuse(launch.ChannelFlag + " needs the number of an open descriptor, from 3 on"))
	}
	unix.CloseOnExec(fd)
	host := &goHost{file: os.NewFile(uintptr(fd), "channel")}
	host.orders = bufio.NewReader(host.file)
	r := &reporter{}
	if info, err := host.file.Stat(); err == nil && info.Mode().Type() == os.ModeSocket { // a file takes no events
		r.goHost = host
	}
	request, err := launch.ReadChannel[launch.ChannelRequest](host.orders)
	if err != nil {
		return r.notStarted(fmt.Errorf("the request on the channel can't be read: %w", err))
	}
	argv, err := r.readSettings(args[1:], request, redirected)
	if err != nil {
		return r.notStarted(err)
	} else if len(argv) == 0 {
		return 0
	}

	cmd := ownCommand(cmp.Or(request.Argv0, argv[0]), argv)
	cmd.Dir = request.Dir
	r.KeepLogs = true // it may keep every level
	asker := parent(r.Config)
	asker.Nested, asker.UsesLauncher, asker.Sockets = false, true, request.HostSockets
	if request.Env != nil { // this process has the host's own
		cmd.Env, asker.Env = request.Env, os.Environ()
	}
	for i := range min(request.ExtraFiles, fd-3) {
		cmd.ExtraFiles = append(cmd.ExtraFiles, os.NewFile(uintptr(3+i), "extra"))
	}
	return wrap(r, cmd, asker)
}

// inheritedByGoHost is what a Go host's plugin inherits from a run, besides isolation.
func inheritedByGoHost(f options.Flag) bool { return f.Name == "wrapper" || f.Name == "log" }

// readSettings adds the host's flags and request to those of an enclosing run, and returns the plugin's command line.
func (r *reporter) readSettings(args []string, request launch.ChannelRequest, redirected bool) ([]string, error) {
	flags, argv, err := options.ParseFlags(args, options.ForWrap)
	if err != nil {
		return nil, finding.Misuse(err.Error())
	}
	if len(request.Wrapper) > 0 {
		flags = append(flags, options.Setting{Name: "wrapper", Value: environ.QuoteWords(request.Wrapper)})
	}
	if r.Config, err = settings.Load(flags, nil, options.ForWrap); err != nil {
		return nil, err
	}
	for _, given := range request.Policies {
		parsed, err := policy.Parse(given.File, []byte(given.Text))
		if err != nil {
			return nil, err
		}
		r.Policies = append(r.Policies, parsed)
	}
	if !redirected {
		err = r.Inherit(settings.Enclosing(os.Environ()), inheritedByGoHost)
		r.Run.Watcher = "" // that has not seen this launch
		return argv, cmp.Or(err, r.Check())
	}
	m, err := settings.Received(os.Environ())
	if err == nil {
		err = r.InheritFrom(m.Config, inheritedByGoHost)
	}
	r.Run, r.launch = m.Config.Run, m.Launch
	return argv, cmp.Or(err, r.Check())
}

func (h *goHost) send(event launch.Event) { launch.WriteChannel(h.file, event) }

// follow tells the host that the plugin has started, and carries out its orders in the background.
func (h *goHost) follow(plugin *launch.Life) {
	h.send(launch.Event{Pid: plugin.Pid()})
	go func() {
		for {
			switch order, err := launch.ReadChannel[launch.Order](h.orders); {
			case err != nil: // the host has died, and its plugins die with it
				plugin.Signal(unix.SIGKILL)
				return
			case order.Signal != 0:
				plugin.Signal(unix.Signal(order.Signal))
			case order.Stop, order.HostGone:
				plugin.Stop(order.HostGone)
			}
		}
	}()
}

package wrap

import (
	"errors"
	"fmt"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/command/watch"
	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// reporter is a wrapper's Reporter. It speaks through the watcher, which has the user's stderr. Without one it has
// only the host's log. A Go host hears first.
type reporter struct {
	settings.Config
	launch int     // its number in the run; 0 if no watcher has seen it
	goHost *goHost // nil for any other host

	log        hclog.Logger
	line       *wire.Uplink
	describing bool         // the plugin only answers Packer's describe
	denied     denial.Tally // belongs to Tell
}

// begin makes this the reporter of a launch, and opens the launch's line to the watcher.
func (r *reporter) begin(spec *launch.Spec, box *sandbox.Sandbox) {
	r.log, r.line, r.describing = r.Logger(true), wire.OpenUplink(r.Run.Watcher), spec.OnlyDescribes()
	r.denied.Limit = denial.MaxListed
	spec.Reporter, spec.Logger, spec.Watcher, box.Tell = r, r.log, r.line, r.Tell
	if box.Supervised != nil && r.goHost != nil {
		box.Supervised.Watcher = "" // its news has to pass through here
	}
	unseen := spec.Confined && (box.Supervised == nil || !box.Supervised.SeesFiles())
	wire.Post(r.line, watch.Notice{Launch: r.launch, Start: &explain.Launched{Matched: box.Matched, Confined: unseen}})
}

func (r *reporter) Notify(err error) {
	switch cause, _, _ := finding.Split(err); {
	case r.goHost != nil:
		r.goHost.send(launch.Event{Notice: launch.ProblemOf(err)})
	case r.Log == hclog.Off:
	case errors.Is(err, finding.ErrOutOfMemory):
		r.say(watch.Notice{OutOfMemory: cause, Launch: r.launch}, hclog.Error, err)
	default:
		r.say(watch.Notice{Text: finding.Render(err)}, hclog.Error, err)
	}
}

func (r *reporter) Warn(err error) {
	if r.goHost != nil {
		r.goHost.send(launch.Event{Warning: launch.ProblemOf(err)})
	} else if r.Warns() {
		r.say(watch.Notice{Text: finding.Warning(err)}, hclog.Warn, err)
	}
}

func (r *reporter) say(n watch.Notice, level hclog.Level, what error) {
	if err := wire.Send(r.Run.Watcher, n); err != nil {
		r.log.Log(level, finding.Printable(what.Error()))
	}
}

func (r *reporter) Record(figures launch.Usage) {
	if r.Counts() {
		wire.Post(r.line, watch.Notice{Usage: &figures})
	}
}

func (r *reporter) Hold(name string, fd int) { wire.Post(r.line, watch.Notice{Hold: name}, fd) }

// Tell takes the supervisor's news, if no watcher has.
func (r *reporter) Tell(news supervisor.News) {
	if news.Warning != nil {
		r.Warn(news.Warning)
	}
	if r.goHost != nil {
		for _, d := range denial.OneByOne(news.Denials) {
			r.goHost.send(launch.Event{
				Denial: &launch.DenialEvent{Kind: string(d.Kind), What: d.What, Count: d.Count, Line: d.Line()},
			})
		}
		_ = watch.SendNews(r.Listener(), news) // a run around the host lists them too
		return
	}
	added := r.denied.Add(news.Denials...)
	if r.Log != hclog.Off {
		fmt.Fprint(os.Stderr, denial.Text(added))
	}
	if news.Stop != nil && len(added) > 0 {
		// Terraform shows a plugin's stderr from these words on.
		fmt.Fprint(os.Stderr, "fatal error: "+launch.FailureLine(news.Stop))
	}
}

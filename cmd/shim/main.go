// Shim sits between a go-plugin host and its plugins, so that they start
// whatever the length of TMPDIR. `shim help` describes its use.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/command/doctor"
	"github.com/plugin-shim/plugin-shim/internal/command/run"
	"github.com/plugin-shim/plugin-shim/internal/command/wrap"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// The watcher traces the first thread, so main has to stay on it to execute the host.
// The supervisor traces from its first thread. A wrapper spares itself the thread that locking one costs.
func init() {
	proc.KeepName()
	if len(os.Args) < 2 || os.Args[1] != "wrap" || run.IsLink() {
		runtime.LockOSThread()
	}
}

func main() {
	status, err := dispatch(os.Args[1:])
	if err != nil {
		fmt.Fprint(os.Stderr, finding.Render(err))
		_, _, status = finding.Split(err)
	}
	os.Exit(status)
}

func dispatch(args []string) (status int, err error) {
	if takesPartInARun(args) {
		proc.EnclosingOrigin().Rejoin()
	}
	if run.IsLink() {
		return 0, run.Link(args)
	}
	if len(args) == 0 {
		return 0, misuse("no command given", "try 'shim run -- terraform plan', or see 'shim help'")
	}
	status, err = command(args)
	if errors.Is(err, flag.ErrHelp) {
		return 0, printHelp(commandName(args[0]))
	}
	return status, err
}

// takesPartInARun reports whether this process would read the settings of a run around it. Only that run's build can.
func takesPartInARun(args []string) bool {
	name := commandName(cmp.Or(args...))
	wraps := name == "wrap" || strings.Contains(name, "/")
	return wraps && !launch.IsNested() || run.IsLink() || name == "run" || run.IsHostName(name)
}

// commandName forgives letter case and spaces, and takes --help and --version for commands.
func commandName(arg string) string {
	switch name := strings.ToLower(strings.TrimSpace(arg)); name {
	case "-h", "-help", "--help":
		return "help"
	case "-version", "--version":
		return "version"
	default:
		return name
	}
}

// userCommand runs a command that people type. args still starts with the command's name.
func userCommand(name string, args []string) (status int, err error) {
	switch {
	case name == "run":
		return 0, runCommand(args[1:])
	case name == "wrap":
		return wrapCommand(args[1:])
	case name == "doctor":
		return doctorCommand(args[1:])
	case name == "env":
		return 0, envCommand(args[1:])
	case name == "help" && len(args) > 1:
		return 0, printHelp(commandName(args[1]))
	case name == "help":
		return 0, flag.ErrHelp
	case name == "version" && len(args) > 1:
		return 0, misuse("version takes no arguments", seeHelp)
	case name == "version":
		fmt.Println("shim", buildVersion())
		return 0, nil
	case strings.HasPrefix(name, "-"):
		cause := fmt.Sprintf("expected a command, not the flag %q", args[0])
		return 0, misuse(cause, "flags follow run, wrap or doctor; "+seeHelp)
	case run.IsHostName(name) && (!strings.Contains(name, "/") || !wrap.StartedByHost()): // TFLint is a plugin too
		return 0, run.Main(nil, args)
	case strings.Contains(name, "/"):
		return wrapCommand(append([]string{"--"}, args...))
	}
	return 0, misuse(fmt.Sprintf("unknown command %q", args[0]), theCommands+"; a plugin's path needs a slash")
}

func runCommand(args []string) error {
	flags, argv, err := options.ParseFlags(args, options.ForRun)
	switch {
	case err != nil:
		return badFlags("run", err)
	case len(argv) == 0:
		return misuse("run needs a host to run", "for example: shim run -- terraform plan")
	}
	return run.Main(flags, argv)
}

func wrapCommand(args []string) (int, error) {
	flags, argv, err := options.ParseFlags(args, options.ForWrap)
	switch {
	case err != nil:
		err = badFlags("wrap", err)
	case len(argv) == 0:
		err = misuse("wrap needs a plugin to start", "for example: shim wrap -- ./terraform-provider-local")
	case !wrap.StartedByHost() && run.IsHostName(argv[0]):
		err = hostNotPlugin(argv)
	default:
		return wrap.Main(flags, argv), nil
	}
	if wrap.StartedByHost() && !errors.Is(err, flag.ErrHelp) {
		return wrap.NotStarted(err), nil
	}
	return 0, err
}

func envCommand(args []string) error {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	fish, gitHub := set.Bool("fish", false, ""), set.Bool("github", false, "")
	if err := options.Parse(set, args); err != nil {
		return badFlags("env", err)
	}
	syntax := run.Sh
	switch {
	case set.NArg() > 0 || *fish && *gitHub:
		return misuse("env takes only --fish or --github", "see 'shim env --help'")
	case *fish:
		syntax = run.Fish
	case *gitHub:
		syntax = run.GitHub
	}
	line, err := run.Env(syntax)
	if err == nil {
		_, err = fmt.Println(line)
	} else if syntax != run.GitHub {
		fmt.Println("false") // so that eval fails too, and a script does not go on without shim
	}
	return err
}

// doctorSettings are the flags of run that doctor takes too.
var doctorSettings = []string{"policy", "offline"}

func doctorCommand(args []string) (int, error) {
	var visit doctor.Visit
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.BoolVar(&visit.JSON, "json", false, "")
	for _, name := range doctorSettings {
		set.Func(name, "", func(value string) error {
			visit.Flags = append(visit.Flags, options.Setting{Name: name, Value: value})
			return nil
		})
	}
	for len(args) > 0 { // a flag may come after a target
		if err := options.Parse(set, args); err != nil {
			return 0, badFlags("doctor", err)
		}
		args = set.Args()
		if len(args) > 0 {
			visit.Targets, args = append(visit.Targets, args[0]), args[1:]
		}
	}
	healthy, err := doctor.Main(visit)
	if healthy {
		return 0, err
	}
	return 1, err
}

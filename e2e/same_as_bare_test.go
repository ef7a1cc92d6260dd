package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// bareCase is a real configuration that has to behave under shim as it does bare.
type bareCase struct {
	config string
	want   string // matches what the bare run shows, so that no case is equally broken both ways
	// sharesTmp says that it needs one TMPDIR for all. With a long one, that takes --shared-tmp.
	sharesTmp bool
	// isolated also runs it under each kind of isolation.
	isolated bool
	// showsTmp says that it prints TMPDIR, whose name differs if it is long.
	showsTmp bool
}

// step is a resource that runs a command in the host, after another resource.
func step(name, command, after string) string {
	return fmt.Sprintf("resource \"local_file\" %q {\n filename = \"%[1]s.txt\"\n content = \"x\"\n depends_on = [%s]\n"+
		" provisioner \"local-exec\" { command = %s }\n}\n", name, after, hclString(command))
}

// onceExited waits until the provider whose pid is in a file has exited.
const onceExited = `while kill -0 $(cat provider.pid) 2>/dev/null; do sleep 0.02; done; `

// helperAnswers asks a helper that waits for the file "ask".
const helperAnswers = `sleep 0.2; touch ask; timeout 20 sh -c 'until [ -s answer ]; do sleep 0.02; done'; ` +
	`cp answer helper.txt`

// daemon answers once.
const daemon = `(until [ -e ask ]; do sleep 0.02; done; ` +
	`mktemp >/dev/null && echo has a TMPDIR >answer) >/dev/null 2>&1 &`

var bareCases = map[string]bareCase{
	"a temp path feeds a replacement": {
		config: probe("path", `echo zip >"${TMPDIR:-/tmp}/build.zip"; printf %s "${TMPDIR:-/tmp}/build.zip"`) +
			"resource \"local_file\" \"copy\" {\n filename = \"copy\"\n" +
			" source = base64decode(data.external.path.result.out)\n}\n",
		want: "(?s)1 added.*No changes", showsTmp: true,
	},
	"a temp path is used after its provider has exited": {
		config: probe("path", `echo $PPID >provider.pid; printf %s "$TMPDIR/later"`) +
			fmt.Sprintf(`resource "local_file" "later" {
  filename = "later.txt"
  content  = "x"
  provisioner "local-exec" { command = "%s echo x >${base64decode(data.external.path.result.out)} `+
				`&& echo written >result.txt" }
}`, onceExited),
		want: "result.txt: written", showsTmp: true,
	},
	"a provisioner hands a file to a provider": {
		config: step("first", `echo handed over >"$TMPDIR/out.json"`, "") +
			probe("read", `cat "$TMPDIR/out.json"`, "depends_on = [local_file.first]"),
		want: "handed over", sharesTmp: true,
	},
	"TMPDIR is emptied under a running provider": {
		config: probe("before", "true", "depends_on = [local_file.first]") + step("first", "true", "") +
			step("clean", `find "$TMPDIR/" -mindepth 1 -delete`, "data.external.before") +
			probe("after", `mktemp >/dev/null && echo made a file`, "depends_on = [local_file.clean]"),
		want: "made a file",
	},
	"a daemon keeps its TMPDIR": {
		config: probe("daemon", `echo $PPID >provider.pid; [ -e ask ] && exit; `+daemon) +
			step("later", onceExited+helperAnswers, "data.external.daemon"),
		want: "helper.txt: has a TMPDIR",
	},
	"a tunnel lives as long as the provider's parent": {
		config: probe("tunnel", `echo $PPID >provider.pid; [ -e ask ] && exit; parent=$(ps -o ppid= -p $PPID)
(while ps -p $parent && { [[ $TMPDIR == /proc/* ]] || kill -0 $parent; }; do
[ -e ask ] && echo open >>answer && break; sleep 0.02; done) >/dev/null 2>&1 &`) +
			step("later", onceExited+helperAnswers, "data.external.tunnel"),
		want: "helper.txt: open", isolated: true,
	},
	"what a provider's program can see": {
		config: probe("seen", `id; umask; ulimit -a; pwd; nice; hostname; ls /proc/self/fd
readlink /proc/$$/ns/{mnt,net,user,pid} /proc/$PPID/{exe,fd/0}
cat /proc/$PPID/{cmdline,comm,oom_score_adj,cgroup}; ps -o pgid=,sid=,tty= -p $PPID
grep -hE '^(Cap|NoNewPrivs|Seccomp|TracerPid|SigIgn|Cpus_allowed_list)' /proc/$PPID/status /proc/self/status
env | cut -d= -f1 | grep -E '^[A-Z_]+$' | grep -vE '^TF_LOG_|^PLUGIN_UNIX_SOCKET_DIR$' | sort
cd "$TMPDIR"; stat -f -c %T .; mkdir a b; touch a/f; mv a/f b; rm -r a b; echo moved`),
		want: "(?s)uid=.*TracerPid:.t?0.*PLUGIN_MIN_PORT.*moved",
	},
	"what a provisioner can see": {
		config: step("seen", `{ id; umask; ulimit -a; ls /proc/$$/fd; cat /proc/$PPID/comm; env | cut -d= -f1 | sort
grep -E '^(Cap|NoNewPrivs|Seccomp|TracerPid|SigIgn|SigBlk|Cpus_allowed_list)' /proc/self/status; } >result.txt`, ""),
		want: `(?s)result.txt: uid=.*TracerPid:\t0`,
	},
	"a provider's program fails": {
		config: `data "external" "bad" { program = ["sh", "-c", "echo no luck >&2; exit 3"] }`,
		want:   "(?s)status 1.*no luck",
	},
}

// varying is what differs between any two runs.
var varying = regexp.MustCompile(`"lineage": ?"[^"]+"|after \d+m?\d*s|(?m)^.*Still (creating|reading).*\n`)

// perform applies and then plans, and returns all that a user could see of that.
func (c bareCase) perform(t *testing.T, tf string, uid, tmpLen int, mode []string) string {
	b := harness.NewAs(t, uid, tmpLen)
	b.InitWith(tf, c.config, "external", "local")
	host := []string{tf}
	if mode != nil {
		b.Write(b.Root+"/policy.toml", "version = 1\n[[plugin]]\nmatch = \"*\"\nwrite = [\".\"]\n")
		b.Write(b.Root+"/watched.toml", b.Read(b.Root+"/policy.toml")+"denials = \"stop\"\nconnect = [\"127.0.0.1\"]\n")
		host = b.Shim(mode, tf)
	}
	var seen strings.Builder
	for _, args := range [][]string{apply, {"plan", "-detailed-exitcode", "-no-color"}} {
		r := b.Run(slices.Concat(host, args, []string{"-parallelism=1"})...)
		// Resources that don't depend on each other are read in any order.
		lines := strings.Split(varying.ReplaceAllString(r.Stdout, ""), "\n")
		progress := func(line string) bool { return regexp.MustCompile(`^(data\.|local_file\.)`).MatchString(line) }
		fmt.Fprintf(&seen, "status %d\n%q\n%s\n%s\n", r.Status,
			slices.Sorted(slices.Values(slices.DeleteFunc(slices.Clone(lines), func(l string) bool { return !progress(l) }))),
			strings.Join(slices.DeleteFunc(lines, progress), "\n"), r.Stderr)
	}
	for _, name := range harness.Tree(b.Dir) {
		if info, err := os.Lstat(b.Path(name)); err == nil && info.Mode().IsRegular() && name != "provider.pid" &&
			name != "main.tf" {
			fmt.Fprintf(&seen, "%s: %s %s\n", name, b.Read(name), info.Mode())
		}
	}
	b.RequireNoSurvivors()

	// The state has each probe's output twice, once encoded.
	text := regexp.MustCompile(`"out": ?"[^"]*"`).ReplaceAllString(varying.ReplaceAllString(seen.String(), ""), "")
	text = regexp.MustCompile(`(?m)^ *Executing: .*$|Executing: \[.*?\]`).ReplaceAllString(text, "")
	if c.showsTmp {
		text = regexp.MustCompile(`/tmp/[^\s"]*/(build.zip|later)`).ReplaceAllString(text, "TMPDIR/$1")
	}
	return strings.ReplaceAll(text, b.Root, "ROOT")
}

func TestSameAsBare(t *testing.T) {
	t.Parallel()
	for name, c := range bareCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.EachHost(t, func(t *testing.T, tf string) {
				harness.EachUser(t, func(t *testing.T, uid int) {
					bare := c.perform(t, tf, uid, 40, nil)
					require.Regexp(t, c.want, bare)
					require.Equal(t, bare, c.perform(t, tf, uid, 40, []string{}), "a short TMPDIR")
					if c.sharesTmp {
						require.Equal(t, bare, c.perform(t, tf, uid, 90, []string{}), "the longest TMPDIR that works bare")
					}
					long := []string{}
					if c.sharesTmp {
						long = flags("--shared-tmp")
					}
					require.Equal(t, bare, c.perform(t, tf, uid, 150, long), "a long TMPDIR")
					for _, mode := range [][]string{
						{"--offline=hashicorp/*"}, {"--tmpfs"}, {"--wrapper=env"},
						// Without the warnings about these policies.
						{"--policy=../policy.toml", "--log=error"}, {"--policy=../watched.toml", "--log=error"},
					} {
						if c.isolated && tf == harness.NewTerraform(t) {
							require.Equal(t, bare, c.perform(t, tf, uid, 150, mode), mode)
						}
					}
				})
			})
		})
	}
}

func TestAUsableTmpdirIsUntouchedAndAnyOtherKeepsItsName(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, probe("tmp", `echo "${TMPDIR-unset}"`), "external")
	seen := func(prefix []string, mode ...string) string {
		b.Must(slices.Concat(prefix, applying(b, mode, tf))...)
		return probed(b, "tmp")
	}
	require.Equal(t, b.Tmp, seen(nil))
	require.Equal(t, b.Tmp+"//", seen([]string{"env", "TMPDIR=" + b.Tmp + "//"}))
	require.Equal(t, "unset", seen([]string{"env", "-u", "TMPDIR"}))
	private := fmt.Sprintf("/shim-%d/poarnxmsqdahgslr", b.UID)
	require.Equal(t, b.Tmp+private, seen(nil, "--shared-tmp=false"))
	require.Equal(t, b.Tmp+private, seen(nil, "--offline=hashicorp/*"))

	b.SetTmp(90)
	require.Equal(t, b.Tmp, seen(nil))
	b.SetTmp(150)
	long := seen(nil)
	require.Regexp(t, `^/tmp/plugin-shim-\d+/\w{16}`+private+"$", long)
	require.Equal(t, long, seen(b.Shim(nil)), "in a run inside a run")
}

func TestADaemonKeepsItsTmpdirAfterTheRun(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.NewTerraform(t)
	b.InitWith(tf, probe("daemon", daemon), "external")
	b.Must(b.Shim(nil, tf, "plan")...)
	harness.Eventually(t, "more than the daemon survives", func() bool {
		return !slices.ContainsFunc(b.Survivors(), func(pid int) bool {
			return strings.HasPrefix(harness.Proc(pid, "Name"), "shim")
		})
	})
	b.Must(harness.Shim(t), "wrap", "true")
	b.Must("sh", "-c", helperAnswers)
	require.Equal(t, "has a TMPDIR\n", b.Read("helper.txt"))
}

// The first process of a CI job's container is often sleep or tail, which leaves
// orphans as zombies.
func TestATunnelClosesWhereInitReapsNothing(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, probe("tunnel", `parent=$(ps -o ppid= -p $PPID); (while ps -p $parent; do sleep 0.02; done; `+
		`echo closed >tunnel) >/dev/null 2>&1 &`), "external")
	for _, host := range [][]string{{tf}, b.Shim(nil, tf)} {
		b.Must("sh", "-c", "rm -f tunnel; mkfifo tunnel")
		container := []string{
			"timeout", "-sKILL", "20", harness.Need(t, "unshare"), "-rpf", "--kill-child", "--mount-proc", "sh", "-c",
			`("$@" plan >/dev/null; true) & exec cat tunnel`, "sh",
		}
		require.Equal(t, "closed\n", b.Must(append(container, host...)...).Stdout)
	}
}

func TestATmpdirOf90BytesIsShortenedOnlyWherePackerMayRun(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 90)
	seen := func(name string) string {
		return b.Must(b.Shim(nil, b.Script(name, `printf %s "$TMPDIR"`))...).Stdout
	}
	alias := seen("packer")
	require.Regexp(t, `^/tmp/plugin-shim-\d+/\w{16}/$`, alias)
	require.Equal(t, alias, seen("make"))
	require.NoError(t, os.Remove(strings.TrimSuffix(alias, "/")))
	require.Equal(t, b.Tmp, seen("terraform"))
	require.DirExists(t, alias, "a saved plan may name it")
}

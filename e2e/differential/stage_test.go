package differential

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// stage is a row that is ready to be run for one user.
type stage struct {
	row
	t      *testing.T
	box    *harness.Box
	aside  *harness.Box // holds the policies, the log, and a copy of the box as it is at the start
	plugin []string     // the command that the fake host starts
}

// outcome is how one run ended.
type outcome struct {
	step   step
	result string
	status int
	said   string // by shim and the host
}

func newStage(t *testing.T, r row, uid int) *stage {
	b := harness.NewAs(t, uid, 40)
	s := &stage{row: r, t: t, box: b, aside: harness.NewAs(t, uid, 40)}
	b.Dir = b.Mkdir(r.dir)
	for _, entry := range r.env {
		b.Setenv(s.expand(entry))
	}
	for name, content := range r.files {
		b.Write(name, content)
	}
	b.Must("sh", "-ec", r.setup)
	if r.config != "" {
		b.InitWith(harness.Terraform(t), r.config, strings.Fields(r.providers)...)
	} else {
		s.installPlugin()
	}
	s.aside.Must("cp", "-a", b.Root, "start")
	if r.servers != nil {
		r.servers(t)
	}
	return s
}

func (s *stage) expand(text string) string { return strings.ReplaceAll(text, "$ROOT", s.box.Root) }

func (s *stage) installPlugin() {
	fake, file := harness.Fake(s.t), s.aside.Path("bin/script")
	if s.provider != "" {
		file = fmt.Sprintf(".terraform/providers/registry.terraform.io/%s/1.0.0/linux_%s/terraform-provider-%s_v1.0.0",
			s.provider, runtime.GOARCH, filepath.Base(s.provider))
	}
	switch {
	case s.isPlugin:
		const frame = "try() { %[1]s try \"$@\"; }\n{ echo '<script>'; (\n%[2]s\n); echo '</script>'; } >&2\nexec %[1]s -once"
		s.plugin = []string{s.box.Script(file, fmt.Sprintf(frame, fake, s.script))}
	case s.provider != "":
		s.plugin = []string{s.box.Write(file, s.box.Read(fake)), "script", s.script}
	default:
		s.plugin = []string{fake, "script", s.script}
	}
}

// run runs the row from its start, under `shim run` if there are flags.
func (s *stage) run(now step, flags ...string) outcome {
	if os.Geteuid() == 0 {
		defer s.mountEtc()()
	}
	if now != bare {
		s.outside().Must("sh", "-ec", `cd /; rm -rf "$0"; cp -a "$1" "$0"`, s.box.Root, s.aside.Path("start"))
	}
	if s.asRoot != "" {
		s.outside().Must("sh", "-ec", s.asRoot)
	}
	if s.before != nil {
		s.before(s.box, now)
	}
	if s.meanwhile != "" {
		defer s.serveMeanwhile()()
	}
	run := s.runScript
	if s.config != "" {
		run = s.runTerraform
	}
	got := run(flags)
	got.step = now
	if s.after != "" {
		r := s.box.Run("sh", "-c", s.after)
		got.result += r.Stdout + r.Stderr
	}
	return got
}

// outside is the box for the user who runs the tests.
func (s *stage) outside() *harness.Box {
	b := *s.box
	b.UID = os.Geteuid()
	return &b
}

func (s *stage) runScript(flags []string) outcome {
	log := s.aside.Write("log", "")
	argv := append([]string{harness.Fake(s.t), "host", "-log", log}, s.plugin...)
	if flags != nil {
		argv = s.box.Shim(append([]string{"--host", "fake"}, flags...), argv...)
	}
	r := s.box.Run(argv...)
	before, rest, _ := strings.Cut(s.aside.Read(log), "<script>\n")
	printed, after, _ := strings.Cut(rest, "</script>\n")
	return outcome{result: printed, status: r.Status, said: before + after + r.Stderr}
}

func (s *stage) runTerraform(flags []string) (got outcome) {
	commands := s.commands
	if commands == nil {
		commands = []string{"apply -auto-approve"}
	}
	for _, command := range commands {
		argv := append([]string{harness.Terraform(s.t)}, strings.Fields(command)...)
		if flags != nil {
			argv = s.box.Shim(flags, argv...)
		}
		r := s.box.Run(slices.Insert(argv, 0, "env", "TF_CLI_ARGS=-no-color")...)
		got.status, got.said = r.Status, got.said+r.Stderr
		if r.Status != 0 {
			break
		}
	}
	var state struct {
		Outputs map[string]struct{ Value json.RawMessage }
	}
	if text, _ := os.ReadFile(s.box.Path("terraform.tfstate")); len(text) > 0 {
		require.NoError(s.t, json.Unmarshal(text, &state))
	}
	for _, name := range slices.Sorted(maps.Keys(state.Outputs)) {
		value, _ := json.Marshal(state.Outputs[name].Value) // on one line
		got.result += fmt.Sprintf("%s=%s\n", name, value)
	}
	return got
}

// mountEtc puts a layer in memory over /etc, in which any file can be replaced by a rename.
func (s *stage) mountEtc() (unmount func()) {
	harness.RequireOwnNetwork(s.t)
	files := map[string]string{}
	for _, name := range []string{"hosts", "resolv.conf", "nsswitch.conf"} { // the layer hides the harness's mounts
		files[name] = s.box.Read("/etc/" + name)
	}
	maps.Copy(files, s.etc)
	layer := s.aside.Mkdir("layer")
	require.NoError(s.t, unix.Mount("none", layer, "tmpfs", 0, ""))
	for _, dir := range []string{"/upper", "/work"} {
		require.NoError(s.t, os.Mkdir(layer+dir, 0o755))
	}
	options := fmt.Sprintf("lowerdir=/etc,upperdir=%s/upper,workdir=%[1]s/work", layer)
	err := unix.Mount("none", "/etc", "overlay", 0, options)
	require.NoError(s.t, unix.Unmount(layer, unix.MNT_DETACH))
	if err != nil {
		harness.Skip(s.t, "can't mount an overlay: %s", err.Error())
	}
	for name, content := range files {
		require.NoError(s.t, os.MkdirAll(filepath.Dir("/etc/"+name), 0o755))
		_ = os.Remove("/etc/" + name) // it may be a link that leads out of the layer
		require.NoError(s.t, os.WriteFile("/etc/"+name, []byte(content), 0o644))
	}
	return func() { require.NoError(s.t, unix.Unmount("/etc", unix.MNT_DETACH)) }
}

// serveMeanwhile runs the row's meanwhile each time that the plugin pauses.
func (s *stage) serveMeanwhile() (stop func()) {
	var serving sync.WaitGroup
	done := make(chan struct{})
	serving.Add(1)
	go func() {
		defer serving.Done()
		for {
			for _, path := range harness.Tree(s.box.Tmp) {
				if filepath.Base(path) == pauseFile {
					out, err := s.outside().Command("sh", "-ec", s.meanwhile).CombinedOutput()
					assert.NoError(s.t, err, "meanwhile: %s", out)
					_ = os.Remove(filepath.Join(s.box.Tmp, path))
				}
			}
			select {
			case <-done:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	return func() { close(done); serving.Wait() }
}

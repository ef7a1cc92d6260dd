package e2e

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// terminal is a program on a real pty.
type terminal struct {
	t      *testing.T
	master *os.File
	screen harness.Buffer
	seen   int
}

func onTerminal(t *testing.T, b *harness.Box, argv ...string) *terminal {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	require.NoError(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)

	cmd := b.Command(argv...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	require.NoError(t, cmd.Start())
	require.NoError(t, slave.Close())
	term := &terminal{t: t, master: master}
	go func() { _, _ = io.Copy(&term.screen, master) }()
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait(); _ = master.Close() })
	return term
}

func (term *terminal) press(keys string) {
	_, err := term.master.WriteString(keys)
	require.NoError(term.t, err)
}

// expect waits for text to appear after what was last expected.
func (term *terminal) expect(text string) {
	term.t.Helper()
	defer func() {
		if term.t.Failed() {
			term.t.Log(&term.screen)
		}
	}()
	harness.Eventually(term.t, "no "+text, func() bool { return strings.Contains(term.screen.String()[term.seen:], text) })
	term.seen += strings.Index(term.screen.String()[term.seen:], text) + len(text)
}

// slowApply makes hello.txt, and then waits in a provisioner for a file "go".
var slowApply = harness.LocalFile + strings.Replace(
	provisioner("slow", `command = "touch started; until [ -e go ]; do sleep 0.05; done"`),
	`"x"`, "local_file.hello.id", 1)

func interactiveApply(t *testing.T) (*harness.Box, *terminal) {
	b := harness.New(t, 150)
	tf := terraform(b, slowApply)
	b.Setenv("PS1=ready> ")
	term := onTerminal(t, b, harness.Need(t, "bash"), "--norc", "-i")
	term.expect("ready> ")
	term.press(strings.Join(b.Shim(nil, tf, "apply", "-no-color"), " ") + "\n")
	term.expect("Enter a value:")
	term.press("yes\n")
	harness.Eventually(t, "the provisioner never starts", exists(b.Path("started")))
	return b, term
}

func TestOneCtrlCIsOneGracefulStop(t *testing.T) {
	t.Parallel()
	b, term := interactiveApply(t)
	term.press("\x03")
	term.expect("Gracefully shutting down")
	term.expect("ready> ")
	term.press("echo status=$?\n")
	term.expect("status=1")
	require.Equal(t, 1, strings.Count(term.screen.String(), "Interrupt received"))
	require.NotRegexp(t, "Two interrupts|did not respond|shim: ", term.screen.String())
	require.Contains(t, b.Read("terraform.tfstate"), `"hello.txt"`)
	b.RequireCleanTmp()
}

func TestCtrlZStopsTheJobAndFgResumesIt(t *testing.T) {
	t.Parallel()
	b, term := interactiveApply(t)
	for range 2 {
		term.press("\x1a")
		term.expect("Stopped")
		harness.Eventually(t, "more runs than the shell, the watcher and the keepers", func() bool {
			running := 0
			for _, pid := range b.Survivors() {
				if name := harness.Proc(pid, "Name"); name != "shim-keeper" && name != "shim-reaper" &&
					!strings.ContainsAny(harness.Proc(pid, "State")+" ", "D") &&
					!strings.Contains(harness.Proc(pid, "State"), "stop") {
					running++
				}
			}
			return running == 2
		})
		term.press("fg\n")
		term.expect("apply -no-color")
		harness.Eventually(t, "something stays stopped", func() bool {
			for _, pid := range b.Survivors() {
				if strings.Contains(harness.Proc(pid, "State"), "stop") {
					return false
				}
			}
			return true
		})
	}
	b.Write("go", "")
	term.expect("Apply complete! Resources: 2 added")
}

func TestCtrlZWhileTheHostStartsChildrenReturnsTheTerminal(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.Init(tf, "resource \"terraform_data\" \"d\" {\n count = 1500\n"+
		" provisioner \"local-exec\" { command = \"echo >>ran\" }\n}\n")
	b.Setenv("PS1=ready> ")
	term := onTerminal(t, b, harness.Need(t, "bash"), "--norc", "-i")
	term.expect("ready> ")
	term.press(strings.Join(b.Shim(nil, tf, "apply", "-auto-approve"), " ") + " >log\n")
	ran := func() int { content, _ := os.ReadFile(b.Path("ran")); return len(content) }
	stops := 0
	for last := 0; stops < 25 && ran() < 1200; stops, last = stops+1, ran() {
		harness.Eventually(t, "the apply makes no progress", func() bool { return ran() > last+10 })
		term.press("\x1a")
		term.expect("Stopped")
		term.expect("ready> ")
		term.press("fg\n")
	}
	require.Greater(t, stops, 5)
	for last := ran(); last < 1500; last = ran() {
		harness.Eventually(t, "a provisioner stays stopped", func() bool { return ran() > last })
	}
	term.expect("ready> ")
	require.Equal(t, 1500, ran())
}

func TestUnderNohupAHangupHarmsNobody(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	run := b.Shim(nil, append([]string{terraform(b, slowApply)}, apply...)...)
	host := b.Start(append([]string{harness.Need(t, "setsid"), "nohup"}, run...)...)
	harness.Eventually(t, "the provisioner never starts", exists(b.Path("started")))
	require.NoError(t, syscall.Kill(-host.Process.Pid, syscall.SIGHUP))
	b.Write("go", "")
	require.Zero(t, host.Status(), &host.Errors)
}

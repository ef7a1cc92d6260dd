package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestAnotherUserConnectsOnlyThroughTheSocketGroup(t *testing.T) {
	t.Parallel()
	stranger := harness.NewAs(t, harness.StrangerID, 40)
	connects := func(address string, groups ...uint32) bool {
		cmd := stranger.Command(harness.Fake(t), "dial", "unix", address)
		cmd.SysProcAttr.Credential.Groups = groups
		return cmd.Run() == nil
	}
	for _, transport := range []string{"abstract", "path", "direct"} {
		b := harness.NewAs(t, harness.UserID, 150)
		_, plugin := b.Wrap(flags("--transport", transport))
		require.False(t, connects(plugin.Address), transport)
		require.False(t, connects(plugin.Address, harness.UserID), transport)
		b.Must(harness.Fake(t), "dial", "unix", plugin.Address)

		b.Setenv(fmt.Sprint("PLUGIN_UNIX_SOCKET_GROUP=", harness.UserID))
		wrapper, plugin := b.Wrap(flags("--transport", transport), "-once")
		require.False(t, connects(plugin.Address, 7), transport)
		require.True(t, connects(plugin.Address, 7, harness.UserID), transport)
		require.Zero(t, wrapper.Status())
		require.Equal(t, transport == "abstract",
			strings.Contains(wrapper.Errors.String(), "refused a connection from uid 40002"))
	}
}

func TestAnotherUserCantTakeADeadPluginsName(t *testing.T) {
	t.Parallel()
	stranger := harness.NewAs(t, harness.StrangerID, 40)
	for _, victim := range []string{"plugin", "wrapper"} {
		for _, underRun := range []bool{true, false} {
			b := harness.NewAs(t, harness.UserID, 150)
			argv := []string{harness.Fake(t), "host", "-hold", harness.Shim(t), harness.Fake(t)}
			if underRun {
				argv = fakeHost(b, nil, "-hold", harness.Fake(t))
			}
			host := b.Start(argv...)
			wrapper, err := strconv.Atoi(host.Line())
			require.NoError(t, err)
			plugin := host.Plugin()
			require.Equal(t, "ok", host.Line())
			require.NoError(t, syscall.Kill(map[string]int{"plugin": plugin.Pid, "wrapper": wrapper}[victim], syscall.SIGKILL))
			harness.Eventually(t, "a dial is not refused", func() bool {
				return !harness.Alive(wrapper) &&
					strings.Contains(b.Must(harness.Fake(t), "try", "connect", "unix", plugin.Address).Stdout, "refused")
			})
			bind := func() string { return stranger.Must(harness.Fake(t), "try", "bind", plugin.Address).Stdout }
			require.Contains(t, bind(), "address already in use")

			require.NoError(t, host.Process.Kill())
			host.Status()
			harness.Eventually(t, "the name outlasts the host", func() bool { return bind() == "<nil>\n" })
		}
	}
}

func TestWhatAnotherUserPlantedIsPassedOver(t *testing.T) {
	t.Parallel()
	victim := harness.SoleUser(t, 40003)
	for name, plant := range map[string]func(trap, path string) error{
		"a link": os.Symlink,
		"a directory": func(_, path string) error {
			if err := os.Mkdir(path, 0o777); err != nil {
				return err
			}
			return os.Chmod(path, 0o777)
		},
	} {
		for length, path := range map[int]func(*harness.Box) string{
			150: func(*harness.Box) string { return fmt.Sprint("/tmp/plugin-shim-", victim) },
			40:  func(b *harness.Box) string { return fmt.Sprint(b.Tmp, "/shim-", victim) },
		} {
			b := harness.NewAs(t, victim, length)
			trap, planted := b.Mkdir("trap"), path(b)
			require.NoError(t, os.RemoveAll(planted), "what a failed run has left")
			require.NoError(t, plant(trap, planted))
			require.NoError(t, os.Lchown(planted, harness.StrangerID, harness.StrangerID))
			wrapper, plugin := b.Wrap(nil, "-once")
			inPlanted, inTrap := harness.Tree(planted), harness.Tree(trap)
			require.NoError(t, os.Remove(planted))
			require.Empty(t, append(inPlanted, inTrap...), name)
			require.False(t, strings.HasPrefix(plugin.Tmp, planted), name)
			require.NoError(t, echo(dial(t, plugin.Address), 1, 10))
			require.Zero(t, wrapper.Status())
		}
	}
}

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestTerraformFailsBareWithALongTmpdir(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	r := b.Run(terraform(b, harness.LocalFile), "validate", "-no-color")
	require.Equal(t, 1, r.Status)
	require.Contains(t, r.Text(), "Unrecognized remote plugin message")
}

func TestTerraformWorksWithAnyTmpdir(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		for _, length := range []int{40, 91, 108, 150, 3000} {
			t.Run(strconv.Itoa(length), func(t *testing.T) {
				b, tf := harness.NewAs(t, uid, length), harness.Terraform(t)
				require.Len(t, b.Tmp, length)
				b.Write("main.tf", harness.LocalFile)
				for _, command := range []string{
					"init -plugin-dir=" + harness.LocalProvider(t), "validate", "plan", "apply -auto-approve", "destroy -auto-approve",
				} {
					require.Empty(t, b.Must(b.Shim(nil, append([]string{tf}, strings.Fields(command)...)...)...).Stderr)
					require.Equal(t, strings.HasPrefix(command, "apply"), exists(b.Path("hello.txt"))())
					b.RequireCleanTmp()
				}
				b.RequireNoSurvivors()
			})
		}
	})
}

func TestAWrapperIsCalledOnceForEachLaunch(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf := terraform(b, harness.LocalFile)
	b.Script("my wrapper", `echo "$#:$1:$2" >>calls; shift; exec "$@"`)
	b.Setenv("TF_PLUGIN_WRAPPER='./my wrapper' '$(touch pwned); x'\r\n", "TF_LOG=debug")
	launches := strings.Count(b.Must(b.Shim(nil, tf, "plan")...).Stderr, "provider: plugin started")
	require.NotZero(t, launches)
	require.Equal(t, strings.Repeat("2:$(touch pwned); x:"+providerPath+"\n", launches), b.Read("calls"))
	require.NoFileExists(t, b.Path("pwned"))
}

func TestTheLockFileStillRejectsATamperedProvider(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	content := readFile(t, realProvider(t))
	tf, provider := withProvider(b, content)
	lock := b.Read(".terraform.lock.hcl")
	b.Must(b.Shim(nil, tf, "validate")...)
	require.Equal(t, lock, b.Read(".terraform.lock.hcl"))
	require.NoError(t, os.Remove(provider))
	b.Write(provider, content+"tampered")
	r := b.Run(b.Shim(nil, tf, "validate", "-no-color")...)
	require.Equal(t, 1, r.Status)
	require.Contains(t, r.Text(), "does not match any of the checksums")
}

func TestEachTransport(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"abstract", "path", "direct"} {
		b := harness.New(t, 150)
		b.Must(b.Shim(flags("--transport", transport), terraform(b, harness.LocalFile), "validate")...)

		wrapper, plugin := b.Wrap(flags("--transport", transport))
		require.Equal(t, transport == "abstract", strings.HasPrefix(plugin.Address, "@"))
		require.Equal(t, transport == "direct", plugin.Address == plugin.Socket)
		info, err := os.Stat(plugin.Tmp)
		require.NoError(t, err)
		require.Equal(t, os.ModeDir|0o700, info.Mode())
		require.NoError(t, echo(dial(t, plugin.Address), 1, 8<<20))
		require.NoError(t, wrapper.Process.Signal(syscall.SIGTERM))
		require.Equal(t, 128+15, wrapper.Status())
		b.RequireCleanTmp()
	}
}

// strace is the witness, so that the relay is not taken at its word.
func TestEveryByteGoesThroughSplice(t *testing.T) {
	t.Parallel()
	spliced := func(b *harness.Box) (total int) {
		for _, m := range regexp.MustCompile(`(?m)^.*splice.* = (\d+)$`).FindAllStringSubmatch(b.Read("trace"), -1) {
			n, _ := strconv.Atoi(m[1])
			total += n
		}
		return total / 2 // into the pipe and out of it
	}
	b := harness.New(t, 150)
	strace := fmt.Sprintf("%s -f -qq -e trace=splice -e signal=none -A -o %s %s", harness.Need(t, "strace"),
		b.Path("trace"), harness.Shim(t))

	const size = 4 << 20
	wrapper := b.Start(append(strings.Fields(strace), harness.Fake(t), "-once")...)
	require.NoError(t, echo(dial(t, wrapper.Plugin().Address), 1, size))
	require.Zero(t, wrapper.Status())
	require.Equal(t, 2*size, spliced(b))

	require.NoError(t, os.Remove(b.Path("trace")))
	big := strings.Replace(harness.LocalFile, `content  = "hello"`, `content = format("%0100000d", 0)`, 1)
	tf, _ := withProvider(b, "#!/bin/sh\nexec "+strace+" "+realProvider(t))
	b.Write("main.tf", big)
	b.Must(append([]string{tf}, apply...)...)
	require.Len(t, b.Read("hello.txt"), 100_000)
	require.Greater(t, spliced(b), 2*100_000, "Terraform sends the content, and gets it back")
}

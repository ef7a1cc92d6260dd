//go:build linux

package goplugin_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/launcher"
	"github.com/plugin-shim/plugin-shim/launcher/goplugin"
)

func TestAHostIsToldOfADenialAndItsErrorNamesIt(t *testing.T) {
	b := longTmp(t)
	policy := goplugin.Policy(b.Write("policy.toml",
		"version = 1\ndenials = \"stop\"\n[[plugin]]\nmatch = \"*.test\"\noffline = true\nwithhold = ['*']"))
	told := make(chan launcher.Denial, 10)
	tell := goplugin.OnDenial(func(d launcher.Denial) { told <- d })

	_, err := ask(start(t, probeConfig(os.Args[0]), policy, tell))
	require.NoError(t, err)
	require.Empty(t, told)

	secret := b.Write("secret", "text")
	_, err = start(t, probeConfig(b.Script("reader.test", "cat "+secret)), policy, tell).Start()
	require.ErrorContains(t, err, "was stopped, as its policy denied reading "+secret)
	require.Len(t, told, 1)
	require.Equal(t, launcher.Denial{Kind: "read", What: secret, Count: 1, Line: `read = ["` + secret + `"]`}, <-told)
}

package supervisor

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// hear has a script send events in the supervisor's place, and then run a last command.
func hear(t *testing.T, last string, events ...event) (s *Supervisor, heard []denial.Denial) {
	script, path := "#!/bin/sh\nread _ <&3\n", t.TempDir()+"/shim"
	for _, e := range events {
		script += "echo '" + string(wire.Encode(e)) + "' >&3\n"
	}
	require.NoError(t, os.WriteFile(path, []byte(script+last), 0o700))
	setup := Setup{Plugin: &denial.Supervised{Name: "x"}}
	s, err := Start(path, setup, func(n News) { heard = append(heard, n.Denials...) })
	require.NoError(t, err)
	sock.Close(s.Attachment.FD)
	<-s.gone
	return s, heard
}

var secret = denial.Denial{Plugin: "x", Kind: denial.Read, What: "/secret", Count: 1}

func TestAllDenialsHaveBeenToldWhenWaitReturns(t *testing.T) {
	news := &News{Denials: []denial.Denial{secret}}
	s, heard := hear(t, "", event{News: news}, event{News: news}, event{Ended: true})
	require.NoError(t, s.Wait())
	require.Equal(t, []denial.Denial{secret, secret}, heard)
}

func TestWhyASupervisorEndedItsPlugin(t *testing.T) {
	s, _ := hear(t, "", event{Killed: &finding.Finding{Cause: "x was stopped"}})
	require.ErrorIs(t, s.Wait(), finding.ErrDenied)

	s, _ = hear(t, "kill -9 $$")
	require.ErrorContains(t, s.Wait(), "died with status 137")

	s, _ = hear(t, "kill -9 $$", event{Ended: true})
	require.NoError(t, s.Wait(), "the plugin had ended by itself")
}

func TestAMissingShimIsNamed(t *testing.T) {
	_, err := Start("/missing/shim", Setup{Plugin: &denial.Supervised{}}, nil)
	require.ErrorContains(t, err, "/missing/shim")
}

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
func hear(t *testing.T, last string, events ...Event) (s *Supervisor, heard []denial.Denial) {
	script, path := "#!/bin/sh\nread _ <&3\n", t.TempDir()+"/shim"
	for _, event := range events {
		script += "echo '" + string(wire.Encode(event)) + "' >&3\n"
	}
	require.NoError(t, os.WriteFile(path, []byte(script+last), 0o700))
	s, err := Start(path, &denial.Plugin{Name: "x"}, false, func(e Event) { heard = append(heard, e.Denials...) })
	require.NoError(t, err)
	sock.Close(s.Attachment.FD)
	<-s.gone
	return s, heard
}

var secret = denial.Denial{Plugin: "x", Kind: denial.Read, What: "/secret", Count: 1}

func TestADenialIsHeardOnceAndCountedEachTime(t *testing.T) {
	s, heard := hear(t, "", Event{Denials: []denial.Denial{secret}}, Event{Denials: []denial.Denial{secret}, Ended: true})
	require.NoError(t, s.Wait())
	require.Equal(t, []denial.Denial{secret}, heard)
	require.Len(t, s.Denials(), 1)
	require.Equal(t, 2, s.Denials()[0].Count)
}

func TestWhyASupervisorEndedItsPlugin(t *testing.T) {
	s, _ := hear(t, "", Event{Stop: &secret})
	require.ErrorIs(t, s.Wait(), finding.ErrDenied)

	s, _ = hear(t, "kill -9 $$")
	require.ErrorContains(t, s.Wait(), "died with status 137")

	s, _ = hear(t, "kill -9 $$", Event{Ended: true})
	require.NoError(t, s.Wait(), "the plugin had ended by itself")
}

func TestAMissingShimIsNamed(t *testing.T) {
	_, err := Start("/missing/shim", &denial.Plugin{}, false, nil)
	require.ErrorContains(t, err, "/missing/shim")
}

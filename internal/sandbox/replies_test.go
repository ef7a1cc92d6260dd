package sandbox

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

// change is a request with a type's name, a prior state, and a planned state of some size.
func change(typeName, priorState string, size int) *emptypb.Empty {
	field := func(number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown(bytes.Join([][]byte{
		field(1, []byte(typeName)), field(2, field(1, []byte(priorState))), field(3, make([]byte, size)),
	}, nil))
	return message
}

// echoThrough connects gRPC's own client, through a filter, to gRPC's own server, which echoes each request.
func echoThrough(t *testing.T, filter *replyFilter) *grpc.ClientConn {
	listener := bufconn.Listen(1 << 16)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var message emptypb.Empty
		if err := stream.RecvMsg(&message); err != nil {
			return err
		}
		asked, _ := metadata.FromIncomingContext(stream.Context())
		stream.SetTrailer(metadata.MD{"mark": asked["mark"]}) // each one changes the table of headers
		return stream.SendMsg(&message)
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	toFilter := bufconn.Listen(1 << 16)
	served, err := listener.Dial()
	require.NoError(t, err)
	go func() {
		if host, err := toFilter.Accept(); err == nil {
			filter.Carry(host, served)
		}
	}()
	client, err := grpc.Dial("filter", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return toFilter.Dial() }))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// The withheld replies are many times the size of the connection's window.
func TestAfterAStopOnlyCreationsAndTheWindingDownAreAnswered(t *testing.T) {
	var stopped atomic.Bool
	client := echoThrough(t, &replyFilter{IsStopped: stopped.Load})
	const null, object = "\xc0", "\x81\xa2id\xa1x"
	rows := []struct {
		method, priorState string
		outlives           bool
	}{
		{"/tfplugin5.Provider/ApplyResourceChange", null, true}, {"/tfplugin6.Provider/ApplyResourceChange", null, true},
		{"/tfplugin5.Provider/ApplyResourceChange", object, false}, {"/tfplugin6.Provider/PlanResourceChange", null, false},
		{"/tfplugin5.Provider/ReadResource", object, false}, {"/tfplugin7.Provider/AMethodOfTheFuture", null, false},
		{"/tfplugin5.Provider/Stop", "", true}, {"/tfplugin6.Provider/StopProvider", "", true},
		{"/plugin.GRPCController/Shutdown", "", true},
	}
	random := rand.New(rand.NewPCG(1, 0))
	for round := range 300 {
		stopped.Store(round >= 50)
		row := rows[random.IntN(len(rows))]
		request := change(strings.Repeat("t", random.IntN(300)), row.priorState, random.IntN(1<<random.IntN(20)))
		mark := strings.Repeat("m", 1+random.IntN(1<<random.IntN(16))) // the longest need a continuation
		var reply emptypb.Empty
		var trailer metadata.MD
		ctx := metadata.AppendToOutgoingContext(t.Context(), "mark", mark)
		err := client.Invoke(ctx, row.method, request, &reply, grpc.Trailer(&trailer))
		if stopped.Load() && !row.outlives {
			require.Equal(t, status.Error(codes.Aborted, withheldText).Error(), err.Error(), row.method)
			continue
		}
		require.NoError(t, err, row.method)
		require.True(t, bytes.Equal(request.ProtoReflect().GetUnknown(), reply.ProtoReflect().GetUnknown()))
		require.Equal(t, []string{mark}, trailer["mark"])
	}
}

// A reply is large enough for the stop to come in the middle of it.
func TestAStopAmongManyCallsAtOnceCostsNoCreationItsReply(t *testing.T) {
	var frames atomic.Int32
	client := echoThrough(t, &replyFilter{IsStopped: func() bool { return frames.Add(1) > 100 }})
	const calls = 100
	var done sync.WaitGroup
	for i := range calls {
		done.Add(1)
		go func() {
			defer done.Done()
			isCreation, request := i%2 == 0, change("a_type", []string{"\xc0", "\x80"}[i%2], 200_000)
			var reply emptypb.Empty
			err := client.Invoke(t.Context(), "/tfplugin6.Provider/ApplyResourceChange", request, &reply)
			if isCreation || err == nil {
				assert.NoError(t, err)
				assert.True(t, bytes.Equal(request.ProtoReflect().GetUnknown(), reply.ProtoReflect().GetUnknown()))
			}
		}()
	}
	done.Wait()
}

func TestACreationIsKnownHoweverItsRequestIsFramed(t *testing.T) {
	var fields, sent bytes.Buffer
	path := hpack.HeaderField{Name: ":path", Value: "/tfplugin5.Provider/ApplyResourceChange"}
	require.NoError(t, hpack.NewEncoder(&fields).WriteField(path))
	framer := http2.NewFramer(&sent, nil)
	require.NoError(t, framer.WriteHeaders(http2.HeadersFrameParam{
		StreamID: 1, BlockFragment: fields.Next(3), PadLength: 4, Priority: http2.PriorityParam{Weight: 1},
	}))
	require.NoError(t, framer.WriteContinuation(1, false, fields.Next(3)))
	require.NoError(t, framer.WriteContinuation(1, true, fields.Bytes()))
	for _, b := range append(make([]byte, 5), change("a_type", "\xc0", 0).ProtoReflect().GetUnknown()...) {
		require.NoError(t, framer.WriteDataPadded(1, false, []byte{b}, make([]byte, 2)))
	}

	c, headers := connection{calls: map[uint32]*call{}}, hpack.NewDecoder(headerTableSize, nil)
	want, passed := sent.String(), ""
	for frames := (frameReader{from: iotest.OneByteReader(&sent)}); passed != want; {
		f, err := frames.next()
		require.NoError(t, err)
		require.NoError(t, c.noteRequest(f, headers))
		passed += string(f.raw)
	}
	require.True(t, c.calls[1].outlivesStop())
}

func FuzzFrames(f *testing.F) {
	f.Add(append(failure(1, "text"), encodeFrame(dataFrame, padded, 1, []byte("\x01\x00\x00\x00\x00\x09\x0a\x01t"))...))
	f.Fuzz(func(t *testing.T, sent []byte) {
		hasNoPriorState(sent)
		c, headers := connection{calls: map[uint32]*call{}}, hpack.NewDecoder(headerTableSize, nil)
		var passed []byte
		for frames := (frameReader{from: bytes.NewReader(sent)}); ; {
			next, err := frames.next()
			if err != nil || c.noteRequest(next, headers) != nil {
				break
			}
			passed = append(passed, next.raw...)
		}
		require.True(t, bytes.HasPrefix(sent, passed), "what is passed on is what was sent")
	})
}

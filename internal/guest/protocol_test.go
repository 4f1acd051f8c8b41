package guest

import (
	"bufio"
	"bytes"
	"io"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// read also returns the memory that it took, garbage included.
func read(r *bufio.Reader, limit int, message any) (allocated int, err error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err = ReadMessage(r, limit, message)
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc), err
}

func TestAListOfTinyValuesCannotFillTheHostsMemory(t *testing.T) {
	const limit = 4 << 20
	line := `{"commands":[` + strings.Repeat("{},", limit/3-10) + "{}]}\n"
	allocated, err := read(bufio.NewReader(strings.NewReader(line)), limit, new(CommandReply))
	if err == nil || allocated > 10*limit {
		t.Errorf("%d MiB took %d MiB, and the error is %v", limit>>20, allocated>>20, err)
	}
}

func TestTheLongestListOfCommandsIsRead(t *testing.T) {
	for _, args := range [][]string{make([]string, MaxListedArgsBytes+1), {strings.Repeat(`",\,`, MaxListedArgsBytes)}} {
		sent := CommandReply{Commands: slices.Repeat([]CommandStatus{{Args: args, Terminal: true, Ended: true, ExitCode: 1, TimedOut: true}}, MaxCommands+KeptCommands)}
		var line bytes.Buffer
		var got CommandReply
		_ = WriteMessage(&line, sent) // the read would fail too
		if err := ReadMessage(bufio.NewReader(&line), 4<<20, &got); err != nil || len(got.Commands) != len(sent.Commands) {
			t.Errorf("got %d commands: %v", len(got.Commands), err)
		}
	}
}

func FuzzReadMessage(f *testing.F) {
	for _, sent := range []string{
		`{"error":"no","refused":true,"activity":{"ports":[80,65535],"work":1},"failure":{"missing":"path","message":"\u0000"}}` + "\nrest",
		`{"status":{"id":"a","args":["sh"],"startedAt":"2026-01-31T09:30:10Z","outputBytes":-1},"output":[{"data":"aGk="}],"quietFor":5}` + "\n\n",
		`{"commands":[0,{},null]}` + "\n", `{"offset":1e99}` + "\n", strings.Repeat("[", 500) + "\n", "{}",
	} {
		f.Add([]byte(sent))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		const limit = 1000
		for _, kind := range []reflect.Type{reflect.TypeFor[Reply](), reflect.TypeFor[CommandReply](), reflect.TypeFor[Batch]()} {
			r := bufio.NewReaderSize(bytes.NewReader(sent), 16)
			allocated, err := read(r, limit, reflect.New(kind).Interface())
			unread, _ := io.ReadAll(r)
			if allocated > 4<<20 || len(sent)-len(unread) > limit+r.Size() {
				t.Errorf("a %s took %d bytes of memory, and %d of input", kind, allocated, len(sent)-len(unread))
			}
			_, rest, whole := bytes.Cut(sent, []byte("\n"))
			if err == nil && (!whole || !bytes.Equal(unread, rest)) {
				t.Errorf("a %s left %q", kind, unread)
			}
		}
	})
}

package guest

import "bytes"

const (
	// MaxLineBytes is the longest line of output. A longer one becomes several.
	MaxLineBytes = 64 << 10
	// MaxBacklogBytes is how much disk the output file may take. The host
	// frees what it has read; while it does not, the init drops further lines.
	MaxBacklogBytes = 8 << 20
)

// Kind says what a record holds.
type Kind byte

const (
	// Stdout is a line of the app's standard output.
	Stdout Kind = 'o'
	// Stderr is a line of the app's standard error.
	Stderr Kind = 'e'
	// Notice is a message from the init.
	Notice Kind = 'n'
	// OutOfMemory is a message from gVisor, which killed a process because the guest ran out of memory.
	OutOfMemory Kind = 'm'
	// Exit is the app's exit code in decimal, and the last record.
	Exit Kind = 'x'
)

// Record is one line of the output file: its kind, then its text. So a reader
// can start anywhere and find the next one.
type Record struct {
	Kind Kind
	Text []byte
}

// Append adds the record to buffer. Its text must hold no newline.
func (r Record) Append(buffer []byte) []byte {
	return append(append(append(buffer, byte(r.Kind)), r.Text...), '\n')
}

// ParseRecord reads one line, with or without its newline. Any other line, such as the init's crash report, becomes a Notice.
func ParseRecord(line []byte) Record {
	line = bytes.TrimSuffix(line, []byte("\n"))
	if len(line) > 0 {
		switch kind := Kind(line[0]); kind {
		case Stdout, Stderr, Notice, OutOfMemory, Exit:
			return Record{kind, line[1:]}
		}
	}
	return Record{Notice, line}
}

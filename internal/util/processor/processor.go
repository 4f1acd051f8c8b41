// Package processor tells which machine a program is for, to explain why it does not start.
// It reads the few bytes itself, since debug/elf would weigh on every guest's init.
package processor

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
)

// Native is the only platform whose programs run in a guest.
const Native = "linux/" + runtime.GOARCH

// Advice goes with a [Mismatch], and Hint with output for which [Suspect] holds.
const (
	Advice = "sandpit does not emulate other processors. Build or download that program for " + Native + "; in a Dockerfile, ARG TARGETARCH gives the processor's name."
	Hint   = "\"Exec format error\" means that a program is for another processor, or is a script without a #! line. " +
		"sandpit does not emulate other processors: use programs and base images made for this one."
)

// Suspect reports whether output says that the kernel did not know a program's format.
func Suspect(output string) bool {
	return strings.Contains(strings.ToLower(output), "exec format error")
}

const (
	// headBytes is as much of a #! line as Linux reads.
	headBytes = 256
	// These are offsets into an ELF header, and values there: see elf(5).
	classAt, byteOrderAt, machineAt = 4, 5, 18
	class32, bigEndian              = 1, 2
)

var machines = map[uint16]string{3: "386", 8: "mips", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "amd64", 183: "arm64", 243: "riscv64", 258: "loong64"}

// Mismatch says what a program, or a script's interpreter, is for if that is not [Native].
// It returns "" if there is no such fault. Open may fail, and must not block.
func Mismatch(path string, open func(path string) (*os.File, error)) string {
	subject, head := path, readHead(path, open)
	if line, isScript := bytes.CutPrefix(head, []byte("#!")); isScript {
		line, _, _ = bytes.Cut(line, []byte("\n"))
		if words := bytes.Fields(line); len(words) > 0 {
			subject, head = fmt.Sprintf("%s, the interpreter of %s,", words[0], path), readHead(string(words[0]), open)
		}
	}
	switch platform := platformOf(head); platform {
	case "", Native:
		return ""
	case "macOS", "Windows":
		return fmt.Sprintf("%s is a program for %s, but %s is needed", subject, platform, Native)
	default:
		return fmt.Sprintf("%s is for another processor: it is built for %s, but %s is needed", subject, platform, Native)
	}
}

func readHead(path string, open func(string) (*os.File, error)) []byte {
	file, err := open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	head, _ := io.ReadAll(io.LimitReader(file, headBytes)) // too little is no program
	return head
}

func platformOf(head []byte) string {
	switch begins := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }; {
	case begins("\xcf\xfa\xed\xfe"):
		return "macOS"
	case begins("MZ\x90\x00"):
		return "Windows"
	case !begins("\x7fELF") || len(head) < machineAt+2:
		return ""
	}
	machine := binary.LittleEndian.Uint16(head[machineAt:])
	if head[byteOrderAt] == bigEndian {
		machine = binary.BigEndian.Uint16(head[machineAt:])
	}
	name := cmp.Or(machines[machine], fmt.Sprint("machine-", machine))
	if head[classAt] == class32 && name == runtime.GOARCH { // such as x32
		name += " with 32-bit pointers"
	}
	return "linux/" + name
}

package testkit

import (
	"debug/elf"
	"encoding/binary"
	"runtime"
)

// ForeignProgram returns an ELF file for a processor that this machine is not, and that platform's name.
func ForeignProgram() (content, platform string) {
	machine, platform := elf.EM_AARCH64, "linux/arm64"
	if runtime.GOARCH == "arm64" {
		machine, platform = elf.EM_X86_64, "linux/amd64"
	}
	const address, headerBytes, segmentBytes = 0x400000, 64, 56
	file, _ := binary.Append(nil, binary.LittleEndian, struct { // fixed sizes cannot fail
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT), Entry: address,
			Phoff: headerBytes, Ehsize: headerBytes, Phentsize: segmentBytes, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: address, Filesz: headerBytes, Memsz: headerBytes},
	})
	return string(file), platform
}

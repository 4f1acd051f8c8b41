//go:build linux

package qemu

import (
	"fmt"
	"net"
	"strings"
)

// QEMU is given these descriptors, and no path to anything of a guest's.
const (
	stdinFD = iota
	stdoutFD
	stderrFD
	// jailerFD is closed by the jailer, which knows its number.
	jailerFD
	monitorFD
	linkFD
	// The jailer knows memoryFD too, and answers QEMU's open of it.
	memoryFD
	imageFD
	layerFD
	// devicesFD is where it saves its devices' state.
	devicesFD
	// It only keeps these two open, so that they outlive us and [Adopt] can fetch them.
	controlEndFD
	gatewayEndFD
	// Either the kernel and its initramfs come next, or a pipe with the state to restore.
	kernelFD
	initramfsFD
	savedFD = kernelFD
)

// translationMiB bounds the emulator's cache of translated code.
const translationMiB = 64

func fdPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

func (o Options) arguments() []string {
	accelerator, cpu := fmt.Sprint("tcg,tb-size=", translationMiB), "max,la57=off"
	if o.KVM {
		accelerator, cpu = "kvm", "host"
	}
	memory := fmt.Sprintf("memory-backend-file,id=ram,size=%dM,mem-path=%s,share=off", o.MemoryMiB, fdPath(memoryFD))
	if o.NoMerging {
		memory += ",merge=off"
	}
	args := []string{
		"-name", "guest=" + strings.ReplaceAll(o.Dir, ",", ",,"), // for whoever lists processes
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		// Distributions' kernels find virtio-mmio devices only through ACPI.
		"-machine", "microvm,acpi=on,pcie=off,usb=off,ioapic2=off,auto-kernel-cmdline=off,memory-backend=ram,suppress-vmdesc=on,dump-guest-core=off",
		"-accel", accelerator, "-cpu", cpu, "-smp", fmt.Sprint(o.CPUs), "-m", fmt.Sprint(o.MemoryMiB),
		"-object", memory,
		"-global", "migration.send-configuration=off", // saved devices come with none
		"-global", "virtio-mmio.force-legacy=off",
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-chardev", fmt.Sprint("socket,id=qmp,fd=", monitorFD), "-qmp", "chardev:qmp",
		"-netdev", fmt.Sprint("socket,id=link,fd=", linkFD),
		"-device", fmt.Sprintf("virtio-net-device,netdev=link,mac=%s,host_mtu=%d,guest_announce=off", net.HardwareAddr(o.MAC), o.MTU),
	}
	// Nothing is flushed, since the disk of a running guest is useless once its memory is lost.
	for i, access := range []string{"read-only=on", "cache.no-flush=on"} {
		fd := imageFD + i
		args = append(args, "-add-fd", fmt.Sprintf("fd=%d,set=%[1]d", fd),
			"-blockdev", fmt.Sprintf("driver=file,node-name=disk%d,filename=/dev/fdset/%[1]d,locking=off,%s", fd, access),
			"-device", fmt.Sprintf("virtio-blk-device,drive=disk%d,werror=report", fd))
	}
	if o.Restore {
		return append(args, "-incoming", fmt.Sprint("fd:", savedFD))
	}
	return append(args, "-kernel", fdPath(kernelFD), "-initrd", fdPath(initramfsFD), "-append", o.commandLine())
}

func (o Options) commandLine() string {
	// A panic reboots at once, which ends QEMU.
	words := []string{"console=ttyS0 quiet loglevel=1 panic=-1 reboot=t pci=off i8042.nokbd i8042.noaux no_timer_check cryptomgr.notests"}
	if !o.KVM {
		// On a busy host the guest's kernel cannot measure its clock against the emulated timer.
		words = append(words, fmt.Sprintf("tsc_early_khz=%d tsc=reliable mitigations=off init_on_alloc=0 nowatchdog", counterKHz()))
	}
	return strings.Join(append(append(words, "--"), o.InitArgs...), " ")
}

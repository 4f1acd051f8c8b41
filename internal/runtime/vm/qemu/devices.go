//go:build linux

package qemu

import (
	"io"
	"os"
)

const maxDevicesBytes = 16 << 20

type saveDevices struct {
	Filename string `json:"filename"`
	Live     bool   `json:"live"`
}

// SaveDevices writes the state of a paused machine, apart from its memory and disks.
func (m *Machine) SaveDevices(to io.Writer) error {
	// Despite its name, this command does not need Xen.
	if err := m.control.call("xen-save-devices-state", saveDevices{Filename: fdPath(devicesFD)}); err != nil {
		return err
	}
	saved, err := m.File(devicesFD, "devices")
	if err != nil {
		return err
	}
	defer saved.Close()
	_, err = io.Copy(to, io.NewSectionReader(saved, 0, maxDevicesBytes))
	return err
}

// Load gives a restore a copy of what SaveDevices wrote, on which the machine runs. Its memory
// must be complete by then, since the devices read their queues from it. Load works once.
func (m *Machine) Load(devices *os.File) error {
	state, err := io.ReadAll(io.NewSectionReader(devices, 0, maxDevicesBytes))
	if err != nil {
		return err
	}
	go func() {
		defer m.incoming.Close()
		_, _ = m.incoming.Write(state) // fails only if QEMU has ended, which its caller sees
	}()
	return nil
}

// Package engine runs MicroVMs through a [runtime.Runtime], and makes them behave as they do on
// AWS Lambda MicroVMs. It knows nothing of YAML, CloudFormation or HTTP routes.
//
// # States
//
//	launch -> PENDING -> RUNNING -> SUSPENDING -> SUSPENDED     any -> TERMINATING -> TERMINATED
//	             ^                                    |
//	             +-------------- resume --------------+
//
// A method such as [MicroVM.Suspend] only stores the new state, and returns. Each MicroVM has
// one goroutine, which sees that state and does its work. Start reading at loop, in lifecycle.go.
//
// # Crashes
//
// The record always points to one source from which the MicroVM can continue: its image, a live
// guest or its own snapshot. That source has everything that a caller has seen. Three rules keep it so:
//
//   - A suspend stops the guest only after the snapshot is on disk and the record points to it.
//   - A new guest gets traffic only after the record points to it.
//   - A snapshot is removed only after the record has stopped pointing to it, or the MicroVM has ended for good.
//
// # Files
//
//	state.go, source.go, record.go, journal.go   the states, the source, and how they are stored
//	lifecycle.go, failure.go                     the goroutine's loop, and what a failed step leads to
//	directory.go, private.go, previews.go        finding it by name or label; its secrets; its links
//	deadline.go                                  moving its deadline, and what happens then
//	launch.go, start.go                          making a MicroVM, and starting or resuming it
//	suspend.go, standby.go, idle.go              suspending it
//	terminate.go, copy.go                        ending it; forking, saving and exporting it
//	wait.go, traffic.go, exec.go, files.go       waiting until it runs; requests; commands and files
//	guest.go, prepare.go, output.go, exit.go     its guest, its output, and its time after its app exits
//	hooks.go, hookfailure.go                     its hooks, and when it outlives a failed one
//	adopt.go, shutdown.go                        taking MicroVMs over after a restart, and stopping
//	shelve.go, rollback.go                       keeping named MicroVMs from one `dev` to the next
//	move.go, offline.go                          moving it to another engine, and its record while it is in none
//	handle.go, meter.go                          what the protocols see of it, and samples of its use
//	build.go, version.go, pool.go, admission.go  an image's snapshot, its spares, and free memory and disk
package engine

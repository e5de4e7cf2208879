// Package status lets a job's user ask where its ranks are. It serves distrun status.
//
// Each rank listens on a Unix socket in the abstract namespace, and does nothing more until it
// is asked. It then reads its monitors and its goroutines' stacks. The socket's name tells the
// job and the rank, so that even a frozen rank leads to the others on its host.
//
// The asker gets an answer from each rank on its host, and has the first of them survey the
// job. That rank asks √n relays, each of which asks √n ranks and passes their answers on as they
// come. A relay that is silent is replaced. These connections are apart from those of package
// remote, so that a long answer never delays the news of a failure.
//
// Messages are lines of JSON. A Survey is what ranks send, and a Report is what the user sees.
package status

package status

import "net"

func listenAbstract(name string) (net.Listener, error) { return net.Listen("unix", name) }

// Package exitreport carries a rank's report to the launcher on its node: why it
// is about to fail, and whether that is only because it lost another rank. Exit
// codes and their order cannot tell the cause from its consequences.
//
// The launcher holds a memfd, to which ranks append through /proc. So a shell in
// between does no harm, and nothing is left behind.
package exitreport

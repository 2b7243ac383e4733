//! `libfims.so` as C++ programs use it. The programs are in `../cpp` and `../site`.

mod bench;
mod cases;
mod compiled;
mod hosts;
mod interface;
mod outages;
mod rig;
mod site;

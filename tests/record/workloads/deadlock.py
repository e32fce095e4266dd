"""Two threads that each hold the lock that the other wants."""
import threading

left, right, both_hold = threading.Lock(), threading.Lock(), threading.Barrier(3)


def left_then_right():
    with left:
        both_hold.wait()
        with right:
            pass


def right_then_left():
    with right:
        both_hold.wait()
        with left:
            pass


for function in (left_then_right, right_then_left):
    threading.Thread(target=function, name=function.__name__[0] + "-\x1b[31m", daemon=True).start()
both_hold.wait()
print("ready", flush=True)
print(input())
